//! The outbound guard's part in a call that is made for a person.

use http::HeaderValue;
use weave_a2a::{Client, Error, ErrorKind, Request};
use weave_guard::{Subject, describe_user};
use weave_id::User;

use super::guard::OutboundGuard;

impl OutboundGuard {
    /// The person for whom `request` is made. A task's call of a method beside A2A's is its agent's own.
    pub(super) fn user<'a>(&'a self, subject: Option<&'a Subject>, request: &Request) -> Option<&'a User> {
        match (&self.options.parent_task, &self.options.signed_in) {
            (None, Some(signed_in)) => Some(&signed_in.user),
            _ if matches!(request, Request::Custom(_)) => None,
            (Some(task), _) => task.delegation.behalf.user.as_ref(),
            (None, None) => subject?.behalf.user.as_ref(),
        }
    }

    /// The `Weave-User` header. A gateway states the person's claims, unless its link does. Any other caller only
    /// names them, so that the callee finds their tasks.
    pub(super) async fn user_header(
        &self,
        user: Option<&User>,
        request: &Request,
    ) -> Result<Option<HeaderValue>, Error> {
        let Some(user) = user else { return Ok(None) };
        let (callee, is_gateway) = (&self.route.target, self.options.signed_in.is_some());
        match self.outbound.is_built_on_weave(callee, &Client::new(self.remote.clone())).await? {
            true if is_gateway && request.as_send().is_none() => describe_user(user).map(Some),
            true => HeaderValue::try_from(user.id().as_str()).map(Some).map_err(Error::internal),
            // It would take all of a gateway's people for one caller, and show each the others' tasks.
            false if is_gateway => Err(Error::new(
                ErrorKind::UnsupportedOperation,
                format!(
                    "{callee} is not built on Weave, so it cannot tell people apart; put a sidecar before it"
                ),
            )),
            false => Ok(None),
        }
    }

    /// Says why an agent of an earlier release has refused a call for a person.
    pub(super) fn too_old_for_people(&self, refusal: Error) -> Error {
        if refusal.kind() != ErrorKind::VersionNotSupported {
            return refusal;
        }
        let callee = &self.route.target;
        let problem =
            format!("the call is for a person, and {callee} runs a Weave that knows none; upgrade it");
        Error::new(ErrorKind::UnsupportedOperation, problem).with_source(refusal)
    }
}
