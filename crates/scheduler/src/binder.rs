//! Sends Bindings: many at once, but those of one node in order, which MindCluster's agent relies on.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use sirdar_api::core::{Meta, Pod};
use sirdar_cluster::{Client, Error};
use sirdar_placement::{Name, Time};

use crate::annotate::Annotations;

/// Enough to keep an API server busy, and half of the client's writes, so that other parts are never shut out.
const IN_FLIGHT: usize = 32;

pub struct Order {
    pub pod: Arc<Pod>,
    pub node: Name,
    pub annotations: Annotations,
    /// When it was decided.
    pub decided: Time,
    /// How often it has failed.
    pub failures: u32,
}

pub enum Outcome {
    Bound,
    /// The pod is bound already, or gone. Its chips stay booked until the watch says which.
    Overtaken,
    /// The pod is not bound.
    Failed(Error),
}

pub struct Binder {
    client: Client,
    /// The orders that wait, for each node that has one waiting or under way.
    lanes: HashMap<Name, VecDeque<Order>>,
    /// Nodes with an order waiting and none under way.
    ready: VecDeque<Name>,
    sending: FuturesUnordered<BoxFuture<'static, (Order, Outcome)>>,
    backlog: usize,
}

impl Binder {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            lanes: HashMap::new(),
            ready: VecDeque::new(),
            sending: FuturesUnordered::new(),
            backlog: 0,
        }
    }

    pub fn push(&mut self, order: Order) {
        self.backlog += 1;
        match self.lanes.entry(order.node.clone()) {
            Entry::Occupied(lane) => lane.into_mut().push_back(order),
            Entry::Vacant(lane) => {
                self.ready.push_back(order.node.clone());
                lane.insert([order].into());
            }
        }
    }

    /// The orders that have not ended.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// The next order to end; `None` if there are none. Safe to cancel.
    pub async fn next(&mut self) -> Option<(Order, Outcome)> {
        while self.sending.len() < IN_FLIGHT
            && let Some(node) = self.ready.pop_front()
        {
            let order = self.lanes.get_mut(&node).and_then(VecDeque::pop_front);
            self.sending.extend(order.map(|order| send(self.client.clone(), order).boxed()));
        }
        let (order, outcome) = self.sending.next().await?;
        self.backlog -= 1;
        if self.lanes.get(&order.node).is_some_and(VecDeque::is_empty) {
            self.lanes.remove(&order.node);
        } else {
            // Finishing a node before starting another keeps few gangs half bound at any moment.
            self.ready.push_front(order.node.clone());
        }
        Some((order, outcome))
    }
}

async fn send(client: Client, order: Order) -> (Order, Outcome) {
    let outcome = match client.bind(&order.pod.metadata, &order.node, &order.annotations).await {
        Ok(()) => Outcome::Bound,
        Err(error) => settle(&client, &order.pod.metadata, error).boxed().await,
    };
    (order, outcome)
}

/// Finds out what became of a Binding that ended in an error. A lost reply may hide one that worked, and to give its
/// chips to another pod then would give them twice, so only the pod itself, read afresh, can say that it failed.
async fn settle(client: &Client, pod: &Meta, error: Error) -> Outcome {
    let mut pause = Duration::from_millis(50);
    loop {
        match client.get::<Pod>(&pod.key()).await {
            Ok(Some(now)) if now.metadata.uid == pod.uid && now.node().is_none() => {
                return Outcome::Failed(error);
            }
            Ok(_) => return Outcome::Overtaken,
            Err(unread) => {
                tracing::warn!("cannot tell whether pod {} is bound: {unread}", pod.key())
            }
        }
        tokio::time::sleep(pause).await;
        pause = Duration::from_secs(3).min(pause * 2);
    }
}
