//! One module for each page or large part of one, with the actions that its forms post to.

pub mod bulk;
mod charts;
pub mod enqueue;
pub mod failures;
pub mod graph;
pub mod groups;
pub mod job;
pub mod job_actions;
pub mod jobs;
pub mod locks;
pub mod overview;
pub mod queue;
pub mod queue_settings;
pub mod queues;
pub mod schedules;
pub mod sign_in;
pub mod workers;
