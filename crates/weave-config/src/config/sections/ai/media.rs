//! `ai.video` and `ai.realtime`.

use schemars::JsonSchema;
use serde::Deserialize;
use weave_ai::{Session, TurnDetection, VideoSettings};

use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Seconds},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Video {
    /// `minimax/MODEL`. Default: minimax/MiniMax-H3.
    model: Option<String>,
    /// How often a job is asked about. Default: 10.
    poll_seconds: Option<Seconds<10>>,
    /// How long a job may take, and then its download. Default: 600.
    timeout_seconds: Option<Seconds>,
    /// The largest video that is saved. Default: 2 GiB.
    max_bytes: Option<Count>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Realtime {
    /// `provider/model`. Default: openai/gpt-realtime-2.
    model: Option<String>,
    /// The model's voice. Default: marin.
    voice: Option<String>,
    /// When a turn ends. Default: server_vad.
    #[schemars(with = "Option<TurnDetection>")]
    turn_detection: Option<serde_json::Value>,
    /// When the agent hangs up. Default: 1800.
    max_seconds: Option<Seconds>,
}

impl Video {
    pub(super) fn is_set(&self) -> bool {
        self.model.is_some()
            || self.poll_seconds.is_some()
            || self.timeout_seconds.is_some()
            || self.max_bytes.is_some()
    }

    pub(super) fn build(&self) -> Checked<VideoSettings> {
        let video = self
            .poll_seconds
            .iter()
            .fold(VideoSettings::default(), |video, pause| video.poll_interval(pause.0));
        let video = self.timeout_seconds.iter().fold(video, |video, limit| video.timeout(limit.0));
        let video = self.max_bytes.iter().fold(video, |video, bytes| video.max_bytes(bytes.0.into()));
        self.model.iter().try_fold(video, |video, model| video.model(model)).map_err(super::at("video.model"))
    }
}

impl Realtime {
    pub(super) fn is_set(&self) -> bool {
        self.model.is_some()
            || self.voice.is_some()
            || self.turn_detection.is_some()
            || self.max_seconds.is_some()
    }

    pub(super) fn build(&self) -> Checked<Session> {
        let session = self.model.iter().fold(Session::default(), Session::model);
        let session = self.voice.iter().fold(session, Session::voice);
        // Read here, since the usual reader would name a key of either type under the wrong section.
        let detection = self.turn_detection.as_ref().map(TurnDetection::deserialize).transpose();
        let detection = detection.map_err(|error| Problem::new("ai.realtime.turn_detection", error))?;
        let session = detection.into_iter().fold(session, Session::turn_detection);
        Ok(self.max_seconds.iter().fold(session, |session, limit| session.max_duration(limit.0)))
    }
}
