//! The application behind the reference client, when a server asks it something.

use std::{sync::Arc, time::Duration};

use mcp_resilient_client::{Handlers, env::Environment, model::ErrorData};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

/// Handlers for roots, sampling and elicitation, each of which takes this long.
pub(super) fn after(wait: Duration, environment: &Arc<dyn Environment>) -> Handlers {
    let [for_roots, for_model, for_form] = [(); 3].map(|()| environment.clone());
    let said = || {
        let content = json!({"type": "text", "text": "Yes."});
        json!({"role": "assistant", "model": "none", "content": content})
    };
    Handlers::default()
        .roots(move |_| answer(&*for_roots, wait, json!([])))
        .sampling(move |_, _| answer(&*for_model, wait, said()))
        .elicitation(move |_, _| {
            answer(&*for_form, wait, json!({"action": "accept", "content": {}}))
        })
}

fn answer<T: DeserializeOwned>(
    environment: &dyn Environment,
    wait: Duration,
    answer: Value,
) -> impl Future<Output = Result<T, ErrorData>> + use<T> {
    let thinking = environment.sleep_until(Instant::now() + wait);
    async {
        thinking.await;
        serde_json::from_value(answer)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}
