//! How many tokens a provider says that it read and wrote.

use serde_json::Value;

use super::Tokens;

/// Anthropic counts these beside `input_tokens`.
const CACHED: [&str; 2] = ["cache_creation_input_tokens", "cache_read_input_tokens"];

#[derive(Default, Clone, Copy)]
pub(crate) struct Counted {
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
}

impl Counted {
    /// Takes a whole answer, or each event of a stream in turn. A later count includes the earlier ones.
    pub(super) fn note(&mut self, answer: &Value) {
        let first = |holder: &Value, names: &[&str]| names.iter().find_map(|name| holder[name].as_u64());
        let (input, output) = match [&answer["usage"], &answer["message"]["usage"]]
            .iter()
            .find(|it| it.is_object())
        {
            Some(usage) => {
                let cached = CACHED.iter().filter_map(|name| usage[name].as_u64());
                let input = first(usage, &["prompt_tokens", "input_tokens"]);
                (
                    input.map(|it| cached.fold(it, u64::saturating_add)),
                    first(usage, &["completion_tokens", "output_tokens"]),
                )
            }
            // Only Gemini's total has the model's thinking.
            None => match (&answer["usageMetadata"], answer["usageMetadata"]["promptTokenCount"].as_u64()) {
                (usage, Some(input)) => {
                    let rest = usage["totalTokenCount"].as_u64().map(|total| total.saturating_sub(input));
                    (Some(input), rest.or(usage["candidatesTokenCount"].as_u64()))
                }
                (_, None) => (answer["prompt_eval_count"].as_u64(), answer["eval_count"].as_u64()),
            },
        };
        *self = Self { input: input.max(self.input), output: output.max(self.output) };
    }

    pub(super) fn both(self) -> Option<Tokens> {
        self.input.zip(self.output)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_providers_count_is_read() {
        let start = json!({"message": {"usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 1}}});
        for events in [
            vec![json!({"usage": null}), json!({"usage": {"prompt_tokens": 7, "completion_tokens": 3}})],
            vec![start, json!({"usage": {"output_tokens": 3}})],
            vec![
                json!({"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 1, "totalTokenCount": 10}}),
            ],
            vec![json!({"done": false}), json!({"prompt_eval_count": 7, "eval_count": 3})],
        ] {
            let mut counted = Counted::default();
            events.iter().for_each(|event| counted.note(event));
            assert_eq!(counted.both(), Some((7, 3)), "{events:?}");
        }
    }
}
