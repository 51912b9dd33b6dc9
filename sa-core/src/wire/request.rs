//! Everything that the client ever asks of the SA.
