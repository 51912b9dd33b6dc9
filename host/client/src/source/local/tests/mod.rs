mod ask;
mod engine;
