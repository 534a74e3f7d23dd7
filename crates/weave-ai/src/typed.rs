//! An answer of a Rust type, with a bounded number of repairs.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};
use weave_agent::Result;

use crate::{
    AiError, Answer,
    dialogue::Dialogue,
    model::{Reply, Turn},
    schema::ObjectSchema,
};

impl Dialogue<'_> {
    /// The schema goes into the prompt too, since not every server enforces it.
    pub(crate) fn expect<T: JsonSchema>(&mut self) -> Result<ObjectSchema, AiError> {
        let shape = ObjectSchema::new(schemars::schema_for!(T).into(), "value").map_err(|problem| {
            AiError::invalid(format!("the answer's type cannot be asked for: {problem}"))
        })?;
        let demand =
            format!("Give your final answer as one JSON object that fits this schema:\n{}", shape.whole);
        self.request.system = format!("{}\n\n{demand}", self.request.system).trim_start().to_owned();
        self.request.format = Some(shape.whole.clone());
        Ok(shape)
    }

    pub(crate) async fn repaired<T: DeserializeOwned>(
        mut self,
        shape: &ObjectSchema,
        mut reply: Reply,
    ) -> Result<Answer<T>> {
        let mut repairs = 0;
        loop {
            let problem = match read(shape, &reply) {
                Ok(value) => return Ok(self.into_answer(&reply, value)),
                Err(problem) => problem,
            };
            if repairs == self.ai.repairs {
                let message =
                    format!("{} gave no answer of the expected type in {} tries", reply.model, repairs + 1);
                return Err(AiError::bad_output(message).with_detail(problem).raise());
            }
            repairs += 1;
            let complaint =
                format!("That cannot be used: {problem}. Answer again, with the JSON object alone.");
            self.request
                .turns
                .extend([Turn::Model(reply.text, Vec::new(), None), Turn::User(complaint, Vec::new())]);
            reply = self.next_in_words(None).await?;
        }
    }
}

/// Models put prose or a code fence around their JSON, so the object is read from its first brace.
fn read<T: DeserializeOwned>(shape: &ObjectSchema, reply: &Reply) -> Result<T, String> {
    let from_brace = reply.text.find('{').map_or("", |start| &reply.text[start..]);
    let object = match Deserializer::from_str(from_brace).into_iter::<Value>().next() {
        Some(Ok(object)) => object,
        _ if reply.is_truncated => return Err("it was cut off".into()),
        _ => return Err("it holds no JSON object".into()),
    };
    // Serde's message would quote the value.
    T::deserialize(shape.unwrap(object)?).map_err(|_| "a value is out of range or in the wrong format".into())
}
