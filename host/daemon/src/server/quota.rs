//! Who may change the daemon's state, and how many connections the others may hold.

/// Whether `user` is root or the daemon's own.
pub(super) fn is_operator(user: u32) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&user)
}

/// The limits on connections.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quota {
    pub(super) max_clients: usize,
    /// Whether every user of the host may connect.
    pub(super) is_public: bool,
}

impl Quota {
    /// Whether one more connection is allowed, when `present` are open and `user` holds `held`.
    ///
    /// On a public socket a user must hold fewer than are free, and so gets at most half of what
    /// the others have left.
    pub(super) fn check(self, user: u32, held: usize, present: usize) -> Result<(), String> {
        let free = self.max_clients.saturating_sub(present);
        if free == 0 {
            Err(format!("the daemon has its limit of {present} clients"))
        } else if self.is_public && held >= free && !is_operator(user) {
            Err(format!(
                "this user holds {held} of the daemon's {} connections, and the rest are kept for others",
                self.max_clients
            ))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many connections each user gets, who takes all that they can.
    fn taken(is_public: bool, users: [u32; 3]) -> [usize; 3] {
        let (max_clients, mut present) = (1024, 0);
        let quota = Quota {
            max_clients,
            is_public,
        };
        users.map(|user| {
            let is_allowed = |held: &usize| quota.check(user, *held, present + held).is_ok();
            let held = (0..).take_while(is_allowed).count();
            present += held;
            held
        })
    }

    #[test]
    fn on_a_public_socket_a_user_leaves_half_to_the_others() {
        let users = [u32::MAX - 1, u32::MAX - 2, 0];
        assert_eq!(taken(true, users), [512, 256, 256]);
        assert_eq!(taken(false, users), [1024, 0, 0]);
    }
}
