//! The HTTP ports: one on each listener for clients, and one for the operator.

pub mod control;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use geminga_api::names::NameError;
use geminga_core::Error;

use crate::listen::{Door, Socket};
use crate::region::Region;

pub type Routes = Router<Arc<Region>>;

/// An error in the shape that Pulsar's REST API gives.
#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = StatusCode::from_u16(error.kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, reason: error.message }
    }
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(serde_json::json!({ "reason": self.reason }))).into_response()
    }
}

pub fn client_routes(door: Arc<Door>) -> Routes {
    Router::new().layer(Extension(door))
}

pub fn serve(region: &Arc<Region>, socket: Socket, routes: Routes) {
    let routes = routes
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(ready))
        .layer(middleware::from_fn_with_state(region.clone(), see_through))
        .with_state(region.clone());
    let server = axum::serve(socket.listener, routes).with_graceful_shutdown(region.stopping.clone().cancelled_owned());
    region.tasks.spawn(server.into_future());
}

async fn ready(State(region): State<Arc<Region>>) -> (StatusCode, &'static str) {
    if region.stopping.is_cancelled() { (StatusCode::SERVICE_UNAVAILABLE, "stopping") } else { (StatusCode::OK, "ok") }
}

/// Runs a request in its own task, so that a caller who hangs up cannot leave a change half made.
async fn see_through(State(region): State<Arc<Region>>, request: Request, next: Next) -> Response {
    let done = region.tasks.spawn(next.run(request)).await;
    done.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
