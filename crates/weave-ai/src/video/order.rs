//! What a video is to be, and the request for it in each version of MiniMax's API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::minimax::speaks_v2;
use crate::AiError;

const DEFAULT_SECONDS: u32 = 6;
const MAX_PROMPT_CHARACTERS: usize = 7000;
const MAX_BODY_BYTES: usize = 64 << 20;
const ADAPTIVE: &str = "adaptive";
const FIXED_RATIOS: [&str; 6] = ["16:9", "21:9", "4:3", "1:1", "3:4", "9:16"];
const V2_RESOLUTIONS: [&str; 2] = ["2K", "768P"];
const V2_OPTIONS: [&str; 2] = ["callback_url", "aigc_watermark"];
/// Policy and the budget have judged these, so no option may set them.
const OWN_MEMBERS: [&str; 6] = ["model", "prompt", "content", "duration", "resolution", "ratio"];

#[derive(Default)]
pub(super) struct Order {
    pub(super) prompt: String,
    pub(super) seconds: Option<u32>,
    pub(super) resolution: Option<String>,
    pub(super) ratio: Option<String>,
    pub(super) media: Vec<(Role, String)>,
    pub(super) options: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    FirstFrame,
    LastFrame,
    ReferenceImage,
    ReferenceVideo,
    ReferenceAudio,
}

impl Role {
    /// Its name, the type of its item, and how many a request may have.
    fn terms(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::FirstFrame => ("first_frame", "image_url", 1),
            Self::LastFrame => ("last_frame", "image_url", 1),
            Self::ReferenceImage => ("reference_image", "image_url", 9),
            Self::ReferenceVideo => ("reference_video", "video_url", 3),
            Self::ReferenceAudio => ("reference_audio", "audio_url", 3),
        }
    }
}

impl Order {
    pub(super) fn seconds(&self) -> u32 {
        self.seconds.unwrap_or(DEFAULT_SECONDS)
    }

    pub(super) fn body(&self, model: &str) -> Result<Value, AiError> {
        require(!self.prompt.trim().is_empty(), "the prompt is empty")?;
        require(self.prompt.chars().count() <= MAX_PROMPT_CHARACTERS, "the prompt is over 7,000 characters")?;
        for (role, _) in &self.media {
            let (name, _, most) = role.terms();
            require(self.count(*role) <= most, &format!("a video takes at most {most} of {name}"))?;
        }
        let mut body = if speaks_v2(model) { self.v2()? } else { self.v1()? };
        body["model"] = model.into();
        body["duration"] = self.seconds().into();
        for (name, value) in &self.options {
            let is_known = !speaks_v2(model) || V2_OPTIONS.contains(&name.as_str());
            require(
                is_known && !OWN_MEMBERS.iter().any(|own| own.eq_ignore_ascii_case(name)),
                &format!("{name:?} is no option of {model}"),
            )?;
            body[name] = value.clone();
        }
        require(body.to_string().len() <= MAX_BODY_BYTES, "the request is over 64 MiB")?;
        Ok(body)
    }

    fn v1(&self) -> Result<Value, AiError> {
        require(self.seconds() > 0, "a video lasts a second at least")?;
        require(
            self.count(Role::FirstFrame) == self.media.len(),
            "this model takes no media but a first frame",
        )?;
        let first_frame = self.media.first().map(|(_, url)| url);
        let mut body = json!({"prompt": self.prompt});
        for (name, value) in [
            ("resolution", self.resolution.as_ref()),
            ("ratio", self.ratio.as_ref()),
            ("first_frame_image", first_frame),
        ] {
            if let Some(value) = value {
                body[name] = value.as_str().into();
            }
        }
        Ok(body)
    }

    fn v2(&self) -> Result<Value, AiError> {
        require((4..=15).contains(&self.seconds()), "this model makes videos of 4 to 15 seconds")?;
        let resolution = self.resolution.as_deref().unwrap_or(V2_RESOLUTIONS[0]);
        require(V2_RESOLUTIONS.contains(&resolution), "this model's resolutions are 768P and 2K")?;
        let frames = self.count(Role::FirstFrame) + self.count(Role::LastFrame);
        require(frames == 0 || frames == self.media.len(), "frames and references cannot be mixed")?;
        require(self.count(Role::LastFrame) <= self.count(Role::FirstFrame), "a last frame needs a first")?;
        let is_sound_alone = !self.media.is_empty() && self.count(Role::ReferenceAudio) == self.media.len();
        require(!is_sound_alone, "a reference sound needs a reference picture or video")?;

        let ratio =
            self.ratio.as_deref().unwrap_or(if self.media.is_empty() { FIXED_RATIOS[0] } else { ADAPTIVE });
        let fits = if ratio == ADAPTIVE {
            !self.media.is_empty()
        } else {
            frames == 0 && FIXED_RATIOS.contains(&ratio)
        };
        require(
            fits,
            &format!(
                "the ratio is one of {}, or adaptive with media; frames need adaptive",
                FIXED_RATIOS.join(", ")
            ),
        )?;

        let media = self.media.iter().map(|(role, url)| {
            let (role, kind, _) = role.terms();
            json!({"type": kind, kind: {"url": url}, "role": role})
        });
        let content: Vec<_> =
            [json!({"type": "text", "text": self.prompt})].into_iter().chain(media).collect();
        Ok(json!({"content": content, "resolution": resolution, "ratio": ratio}))
    }

    fn count(&self, role: Role) -> usize {
        self.media.iter().filter(|(other, _)| *other == role).count()
    }
}

fn require(holds: bool, problem: &str) -> Result<(), AiError> {
    if holds { Ok(()) } else { Err(AiError::invalid(problem)) }
}
