use super::{Convert, Unfit, always_present, choices, records};
use crate::{
    Content, Part,
    grpc::proto::{
        self, part, send_message_response::Payload as Replied, stream_response::Payload as Streamed,
    },
};

records! {
    Message = Message { message_id context_id task_id role parts metadata extensions reference_task_ids };
    Artifact = Artifact { artifact_id name description parts metadata extensions };
    TaskStatus = TaskStatus { state message timestamp };
    Task = Task { id context_id status artifacts history metadata };
    StatusUpdate = TaskStatusUpdateEvent { task_id context_id status metadata };
    ArtifactUpdate = TaskArtifactUpdateEvent { task_id context_id artifact append last_chunk metadata };
}

always_present!(Message = Message, Artifact = Artifact, TaskStatus = TaskStatus);

choices! {
    Reply = SendMessageResponse.payload: Replied {
        Task = Task,
        Message = Message,
    }
    Update = StreamResponse.payload: Streamed {
        Task = Task,
        Message = Message,
        StatusUpdate = StatusUpdate,
        ArtifactUpdate = ArtifactUpdate,
    }
}

impl Convert<proto::Part> for Part {
    fn into_proto(self) -> Result<proto::Part, Unfit> {
        let Self { content, filename, media_type, metadata } = self;
        let content = match content {
            Content::Text(text) => part::Content::Text(text),
            Content::Raw(bytes) => part::Content::Raw(bytes),
            Content::Url(url) => part::Content::Url(url),
            Content::Data(data) => {
                part::Content::Data(data.to_value().into_proto().map_err(|unfit| unfit.within("data"))?)
            }
        };
        let metadata = metadata.into_proto().map_err(|unfit| unfit.within("metadata"))?;
        Ok(proto::Part { content: Some(content), metadata, filename, media_type })
    }

    fn from_proto(
        proto::Part { content, metadata, filename, media_type }: proto::Part,
    ) -> Result<Self, Unfit> {
        let content = match content.ok_or(Unfit::new("has none of text, raw, url and data"))? {
            part::Content::Text(text) => Content::Text(text),
            // A slice would keep the whole body alive for as long as a task holds the part.
            part::Content::Raw(bytes) => Content::Raw(bytes.to_vec().into()),
            part::Content::Url(url) => Content::Url(url),
            part::Content::Data(data) => Content::Data(
                serde_json::Value::from_proto(data).map_err(|unfit| unfit.within("data"))?.into(),
            ),
        };
        let metadata = Convert::from_proto(metadata).map_err(|unfit| unfit.within("metadata"))?;
        Ok(Self { content, filename, media_type, metadata })
    }
}
