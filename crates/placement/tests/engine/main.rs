//! The engine through its public interface, with a driver that does at once whatever it is told.

mod blocks;
mod gangs;
mod preemption;
mod properties;
mod queues;
mod reasons;
mod rules;
mod slices;
mod world;
