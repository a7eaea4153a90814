// Command kstatus reads one Kubernetes object a line, as JSON, and prints what kstatus makes of each.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

func main() {
	objects, verdicts := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var object unstructured.Unstructured
		if err := objects.Decode(&object); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatalf("standard input is not Kubernetes objects: %v", err)
		}
		result, err := status.Compute(&object)
		if err != nil {
			log.Fatalf("kstatus cannot read %s %s: %v", object.GetKind(), object.GetName(), err)
		}
		if err := verdicts.Encode(result.Status); err != nil {
			log.Fatal(err)
		}
	}
}
