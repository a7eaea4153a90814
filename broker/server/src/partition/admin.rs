//! What an administrator does to a partition.

use geminga_core::ids::MessageId;
use geminga_core::{Error, Kind};

use super::Partition;

impl Partition {
    /// Takes no more messages, for good. Returns the last one's id.
    pub async fn terminate(&mut self) -> Result<MessageId, Error> {
        if !self.is_persistent() {
            return Err(Kind::NotAllowed.because("a non-persistent topic cannot be terminated"));
        }
        self.dismiss_producers(&Kind::Terminated.because("the topic was terminated"));
        self.drain_appends().await?;
        self.flags.is_terminated = true;
        self.save_flags().await?;
        self.stir_all();
        Ok(self.stored.ids().before(self.stored.end))
    }
}
