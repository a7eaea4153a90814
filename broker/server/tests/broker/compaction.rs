use geminga_api::policies::{Policies, Retention};
use geminga_testkit::{MessageId, eventually, pb};

use crate::consuming::reader;
use crate::{Rig, TOPIC};

async fn compacted_view(rig: &Rig) -> Vec<String> {
    let mut reader = reader(&rig.client().await, MessageId::EARLIEST, true).await;
    let last = reader.last_message_id().await.unwrap().id;
    let (mut values, mut reached) = (Vec::new(), MessageId::EARLIEST);
    while reached < last {
        let delivery = reader.receive().await;
        values.extend(delivery.texts());
        reached = delivery.id;
    }
    reader.close().await.unwrap();
    values
}

#[tokio::test]
async fn each_keys_latest_value_outlives_retention_restarts_and_further_compactions() {
    let retention = Some(Retention { max_age_seconds: Some(0), max_bytes: Some(0) });
    let rig =
        Rig::with_policies(Policies { retention, compaction_threshold_bytes: Some(1), ..Default::default() }).await;
    let producer = rig.client().await.producer(TOPIC).await;
    for (key, value) in [("a", "a1"), ("b", "b1"), ("gone", "x"), ("a", "a2"), ("gone", "")] {
        producer.send_keyed(key, value).await.unwrap();
    }
    eventually("the first compaction", async || compacted_view(&rig).await == ["b1", "a2"]).await;

    let rig = rig.restart().await;
    assert_eq!(compacted_view(&rig).await, ["b1", "a2"]);
    let keyed = |(key, value): (&str, &'static str)| {
        (pb::SingleMessageMetadata { partition_key: Some(key.into()), ..Default::default() }, value.into())
    };
    let batch = [("b", "b2"), ("c", "c1"), ("b", "b3")].map(keyed);
    rig.client().await.producer(TOPIC).await.send_batch_with(&batch, |_| {}).await.unwrap();
    eventually("the second compaction", async || compacted_view(&rig).await == ["a2", "c1", "b3"]).await;
    let plain = reader(&rig.client().await, MessageId::LATEST, false).await;
    eventually("the full log to go", async || plain.last_message_id().await.unwrap().id.entry == -1).await;
    assert_eq!(compacted_view(&rig).await, ["a2", "c1", "b3"]);
}
