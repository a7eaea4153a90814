"""How the two kinds of GitOps tool judge an object: the real kstatus, and the Argo CD checks in a real Lua 5.1."""

import json
import os
import subprocess
from pathlib import Path

import yaml
from cluster import ROOT

GITOPS = ROOT / "examples/gitops"
# Argo CD gives a health check the base and table libraries, and not the string library.
SANDBOX = """
local check = assert(loadstring(%s))
local health = setfenv(check, {obj = %s, ipairs = ipairs, pairs = pairs, table = table})()
assert(type(health.message) == "string")
print(health.status)
"""


def output(*command, stdin=None):
    done = subprocess.run(command, input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stderr}{done.stdout}"
    return done.stdout


def kstatus(obj):
    return json.loads(output(Path(os.environ["GEMINGA_E2E_CACHE"]) / "kstatus", stdin=json.dumps(obj)))


def argo_cd_settings(folder):
    """Argo CD's ConfigMap, once the component is added to its kustomization as the manual says."""
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}}
    (folder / "argocd-cm.yaml").write_text(yaml.safe_dump(config_map))
    kustomization = {"resources": ["argocd-cm.yaml"], "components": [os.path.relpath(GITOPS / "argocd", folder)]}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    built = yaml.safe_load(output("kubectl", "kustomize", folder))
    assert built["metadata"]["name"] == "argocd-cm"
    return built["data"]


def argo_cd(settings, obj):
    script = settings[f"resource.customizations.health.geminga.io_{obj['kind']}"]
    return output("lua5.1", "-", stdin=SANDBOX % (lua(script), lua(obj))).strip()


def lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{lua(key)}]={lua(it)}" for key, it in value.items()) + "}"
        case list():
            return "{" + ",".join(map(lua, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
        case None:
            return "nil"
        case _:
            return json.dumps(value)
