//! The service `PubFault`.

use std::time::Instant;

use sirdar_api::services::public_fault::{PublicFaultRequest, RespStatus, pub_fault_server};
use tonic::{Request, Response, Status};

use super::{Reply, Server, access::Action, rate::Rate};

/// Valid requests from one monitor.
pub const RATE: Rate = Rate { per_second: 10.0, burst: 100.0 };

#[tonic::async_trait]
impl pub_fault_server::PubFault for Server {
    async fn send_public_fault(&self, request: Request<PublicFaultRequest>) -> Reply<RespStatus> {
        self.gate.cluster_wide(&self.gate.admit(&request)?, Action::ReportFault).await?;
        let (request, reply) = (request.into_inner(), |code, info: &str| {
            Ok(Response::new(RespStatus { code, info: info.into() }))
        });
        let accepted = match self.public_faults.accept(&request) {
            Ok(accepted) => accepted,
            Err(why) => {
                return reply(409, &format!("check public fault info failed, error: {why}"));
            }
        };
        if !self.public_fault_rate.take(request.resource, 1.0, Instant::now()) {
            return reply(410, "limiter work by resource failed");
        }
        let stored = self.public_faults.store(&accepted).await;
        stored.map_err(|error| {
            Status::unavailable(format!("the faults were not all stored: {error:#}"))
        })?;
        reply(0, "public fault send successfully")
    }
}
