//! Reaching the partitions behind a call's topic.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use geminga_api::names::TopicName;
use geminga_core::{Error, Kind};

use super::Call;
use crate::partition::{Handle, Partition};
use crate::region::Region;

/// Partitions that one call works on at a time.
const CONCURRENT_VISITS: usize = 32;

/// The partitions of the call's topic, or the topic itself if it is plain or is one partition.
pub async fn behind(call: &Call) -> Result<Vec<TopicName>, Error> {
    let name = call.topic();
    let record = call.region.directory.topic(name).await?;
    Ok(if record.has(name) { vec![name.clone()] } else { name.partitions(record.partitions) })
}

/// For a call that makes sense on one log only.
pub async fn single(call: &Call) -> Result<Arc<Handle>, Error> {
    let name = call.topic();
    if !call.region.directory.topic(name).await?.has(name) {
        let why = format!(
            "this is not allowed on a partitioned topic; name one partition, such as {}",
            name.with_partition(0)
        );
        return Err(Kind::NotAllowed.because(why));
    }
    Ok(call.region.partition(name))
}

/// Gives the results in order. A failure does not stop the others, so repeating the call finishes the job.
pub async fn each<T: Send + 'static>(
    region: &Arc<Region>,
    names: Vec<TopicName>,
    work: impl for<'a> Fn(&'a mut Partition) -> BoxFuture<'a, Result<T, Error>> + Send + Sync + 'static,
) -> Result<Vec<T>, Error> {
    visit(region.clone(), names, Arc::new(work)).await
}

type Work<T> = Arc<dyn for<'a> Fn(&'a mut Partition) -> BoxFuture<'a, Result<T, Error>> + Send + Sync>;

fn visit<T: Send + 'static>(
    region: Arc<Region>,
    names: Vec<TopicName>,
    work: Work<T>,
) -> BoxFuture<'static, Result<Vec<T>, Error>> {
    let visits = stream::iter(names).map(move |name| {
        let (partition, work) = (region.partition(&name), work.clone());
        Box::pin(async move { partition.call(move |partition| work(partition)).await }) as BoxFuture<'static, _>
    });
    let results = visits.buffered(CONCURRENT_VISITS).collect::<Vec<_>>();
    Box::pin(async move { results.await.into_iter().collect() })
}

/// Those of `names` that are in use. The others have no clients, and need not be loaded to find that out.
pub fn loaded(region: &Region, mut names: Vec<TopicName>) -> Vec<TopicName> {
    names.retain(|name| region.partitions.loaded(name).is_some());
    names
}

pub async fn unload(region: &Arc<Region>, names: Vec<TopicName>) -> Result<(), Error> {
    let unloaded = each(region, loaded(region, names), |partition| Box::pin(partition.close_clients()));
    unloaded.await.map(drop)
}

/// `None` where the partition lacks the subscription.
pub fn where_subscribed<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind == Kind::SubscriptionNotFound => Ok(None),
        result => result.map(Some),
    }
}
