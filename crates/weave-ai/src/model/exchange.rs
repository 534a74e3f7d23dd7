//! One attempt at an answer from one model.

use std::{
    mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::StreamExt;
use genai::{
    Client,
    chat::{ChatStreamEvent, Usage},
};

use super::{
    Reply, Request, Requested, Sink, Turn,
    api::Api,
    conversation::{Original, tokens_in},
    cost::Tokens,
    form::Form,
    pieces::Pieces,
    relay::relayed,
    translate::{Translation, target, translate},
    wire::{Received, Wire},
};
use crate::{AiError, Incomplete, Protocol, provider::ModelName, web::Line};

pub(super) struct Exchange<'a> {
    pub(super) line: &'a Line,
    pub(super) protocol: Protocol,
    pub(super) model: &'a ModelName,
    pub(super) request: &'a Request,
    pub(super) has_streamed: &'a AtomicBool,
}

/// The provider's count if the client read it, or else why the client gave up. That quotes the answer.
type Read = Result<Option<Usage>, genai::Error>;

impl Exchange<'_> {
    pub(super) async fn ask(&self, mut sink: Option<&mut Sink<'_>>) -> Result<(Reply, Tokens), AiError> {
        let name = self.model.to_string();
        let used = self.request.turns.iter().rev().find_map(|turn| match turn {
            Turn::Model(_, _, Some(original)) if original.model == name => Some(original.api),
            _ => None,
        });
        let usual = Api::first_choice(self.protocol, &self.model.name, !self.request.tools.is_empty());
        let api = used.filter(|_| self.protocol == Protocol::OpenAi).unwrap_or(usual);
        let mut form = Form::new(api, self.request.format.is_some(), used.is_some());
        loop {
            match self.send(form, sink.as_deref_mut()).await {
                Err(refusal) => form = form.after(&refusal).ok_or(refusal)?,
                answered => return answered,
            }
        }
    }

    async fn send(&self, form: Form, mut sink: Option<&mut Sink<'_>>) -> Result<(Reply, Tokens), AiError> {
        let (api, name) = (form.api, self.model.to_string());
        let Translation { chat, options, format, originals } =
            translate(self.request, api, form.has_originals.then_some(&name));
        let wire = Arc::new(Wire {
            line: self.line.clone(),
            form,
            model: self.model.name.clone(),
            is_streamed: sink.is_some(),
            format: format.filter(|_| form.has_format),
            originals,
            received: Default::default(),
        });
        let mut pieces = Pieces::new(&self.line.mask, matches!(api, Api::Chat | Api::Ollama));
        let (mut text, tap) = (String::new(), wire.clone());
        let reading = |url| async {
            let (client, target) = (client()?, target(api, &self.model.name, url));
            if !wire.is_streamed {
                return Ok(client.exec_chat(target, chat, Some(&options)).await.map(|response| {
                    text = pieces.push(&response.content.texts().concat());
                    Some(response.usage)
                }));
            }
            let options = options.with_raw_frame_fn(move |_, frame| tap.event(frame.data));
            let mut events = match client.exec_chat_stream(target, chat, Some(&options)).await {
                Ok(opened) => opened.stream,
                Err(error) => return Ok(Err(error)),
            };
            while let Some(event) = events.next().await {
                match event {
                    Ok(ChatStreamEvent::Chunk(chunk)) => {
                        self.show(pieces.push(&chunk.content), &mut text, sink.as_deref_mut()).await?;
                    }
                    Ok(ChatStreamEvent::End(end)) => return Ok(Ok(end.captured_usage)),
                    Ok(_) => {}
                    Err(error) => return Ok(Err(error)),
                }
            }
            Ok(Ok(None))
        };
        let read: Read = relayed(&wire, self.request.max_wire_bytes(), reading).await?;
        self.show(pieces.finish(), &mut text, sink).await?;
        self.reply(&wire, text, read)
    }

    async fn show(
        &self,
        piece: String,
        text: &mut String,
        sink: Option<&mut Sink<'_>>,
    ) -> Result<(), AiError> {
        *text += &piece;
        let Some(sink) = sink.filter(|_| !piece.is_empty()) else { return Ok(()) };
        if text.len() > self.request.max_reply_bytes() {
            return Err(self.request.overrun(&self.model.to_string()));
        }
        self.has_streamed.store(true, Relaxed);
        sink(piece).await
    }

    fn reply(&self, wire: &Wire, text: String, read: Read) -> Result<(Reply, Tokens), AiError> {
        let Received { mut ending, calls, turn } = mem::take(&mut *wire.received());
        if let Some(fault) = ending.fault.take() {
            // Once the model has written, the request was billed and cannot count as turned away.
            if text.is_empty() && ending.tokens.both().is_none_or(|(_, written)| written == 0) {
                return Err(fault);
            }
            ending.falls_short(Incomplete::BrokenOff, &fault.to_string());
        }
        if read.is_err() && text.is_empty() && ending.incomplete.is_none() {
            return Err(AiError::bad_output(format!(
                "the answer of {} is not in its provider's format",
                self.model
            )));
        }
        let has_end = ending.is_stated || !wire.is_streamed;
        if read.is_err() || !has_end {
            ending.falls_short(Incomplete::BrokenOff, "");
        }
        if ending.announces_calls && calls.is_empty() {
            ending.falls_short(Incomplete::BrokenOff, "it announces a tool call, and holds none");
        }
        let (mask, model) = (&self.line.mask, self.model.to_string());
        let calls = calls.into_iter().map(|Requested { id, name, arguments }| Requested {
            id: mask.text(&id),
            name: mask.text(&name),
            arguments: mask.value(arguments),
        });
        let turn: Vec<_> = turn.into_iter().map(|item| mask.value(item)).collect();
        let reply = Reply {
            original: (!turn.is_empty()).then(|| Original { model: model.clone(), api: wire.form.api, turn }),
            model,
            text,
            calls: calls.collect(),
            is_truncated: ending.incomplete.is_some(),
            incomplete: ending.incomplete.map(|(why, words)| (why, mask.text(&words))),
        };
        let usage = read.ok().flatten().unwrap_or_default();
        let [input, output, total] = [usage.prompt_tokens, usage.completion_tokens, usage.total_tokens]
            .map(|it| u64::try_from(it?).ok());
        // Only the total has the thinking of a Gemini answer that never got to its text.
        let output = output.or(total.zip(input).map(|(total, input)| total.saturating_sub(input)));
        let tokens = (
            input.or(ending.tokens.input).unwrap_or_else(|| self.request.estimated_tokens()),
            match has_end {
                true => output.or(ending.tokens.output).unwrap_or_else(|| tokens_in(reply.size())),
                // The model may have written on after we stopped hearing it.
                false => self.request.max_tokens.into(),
            },
        );
        Ok((reply, tokens))
    }
}

/// It only ever dials a relay, each of which serves one request.
fn client() -> Result<&'static Client, AiError> {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    let client = CLIENT.get_or_init(|| {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Client::builder().with_reqwest(http.build().ok()?).build().ok()
    });
    client.as_ref().ok_or_else(|| AiError::invalid("the provider client cannot be set up"))
}
