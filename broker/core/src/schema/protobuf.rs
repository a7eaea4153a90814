//! Native Protobuf schemas: a set of file descriptors, and the name of the message in it that the topic carries.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use prost::Message;
use serde::Deserialize;

/// The full name of the root message, once it has been found among the descriptors.
pub(super) fn root_message(data: &[u8]) -> Result<String, String> {
    let Definition { file_descriptor_set, root_message_type_name: root, root_file_descriptor_name: file_name } =
        serde_json::from_slice(data).map_err(|error| error.to_string())?;
    let set = BASE64_STANDARD_NO_PAD
        .decode(file_descriptor_set.trim_end_matches('='))
        .map_err(|error| format!("fileDescriptorSet is not base64 ({error})"))?;
    let set = FileSet::decode(&*set).map_err(|error| format!("fileDescriptorSet is damaged ({error})"))?;

    let file = set.files.iter().find(|file| file.name == file_name);
    let file = file.ok_or_else(|| format!("fileDescriptorSet has no file {file_name:?}"))?;
    let path = root.strip_prefix(&format!("{}.", file.package)).unwrap_or(&root);
    path.split('.')
        .try_fold(&file.messages, |scope, name| Some(&scope.iter().find(|message| message.name == name)?.nested))
        .ok_or_else(|| format!("{file_name:?} has no message {root:?}"))?;
    Ok(root)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Definition {
    file_descriptor_set: String,
    root_message_type_name: String,
    root_file_descriptor_name: String,
}

// The parts of descriptor.proto that name messages.

#[derive(Message)]
pub(super) struct FileSet {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<File>,
}

#[derive(Message)]
pub(super) struct File {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub package: String,
    #[prost(message, repeated, tag = "4")]
    pub messages: Vec<MessageType>,
}

#[derive(Message)]
pub(super) struct MessageType {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub nested: Vec<MessageType>,
}
