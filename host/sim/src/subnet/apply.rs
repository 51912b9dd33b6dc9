//! Carries out [`Action`]s.

use std::time::Duration;

use sa_core::event::{LocalChange, LocalChanges};
use sa_core::id::{Gid, Guid};

use super::Subnet;
use super::notice::{DeviceNotice, Notice};
use crate::topology::NodeId;
use crate::{Action, Error};

impl Subnet {
    /// Nodes and cables are never added or removed, so an action that passes this check stays valid.
    pub(crate) fn check(&self, action: &Action) -> Result<(), Error> {
        let Some(guid) = action.node() else {
            return Ok(());
        };
        let node = self.nodes.with_guid(guid).ok_or(Error::UnknownPort(guid))?;
        match *action {
            Action::Unplug(_, port)
            | Action::Plug(_, port)
            | Action::SetLinkDowned(_, port, _)
            | Action::SetRate(_, port, _)
            | Action::SetEnabledRate(_, port, _)
            | Action::SetErrors(_, port, ..)
            | Action::AddErrors(_, port, ..)
                if !(1..=self.nodes[node].cables.len()).contains(&port.into()) =>
            {
                Err(Error::UnknownCable(guid, port))
            }
            _ => Ok(()),
        }
    }

    /// Carries out an action that has passed [`check`](Self::check).
    pub(crate) fn apply(&mut self, action: Action) {
        if let Some(node) = action.node().and_then(|guid| self.nodes.with_guid(guid)) {
            return self.apply_to(node, action);
        }
        match action {
            Action::CreateGroup(mgid) => self.create_group(mgid, None),
            Action::DeleteGroup(mgid) => self.delete_group(mgid),
            Action::StopSm => self.stop_manager(),
            Action::StartSm => self.restart_manager(Duration::ZERO),
            Action::RestartSm(outage) => self.restart_manager(outage),
            Action::RestartSmWithDatabase(outage) => self.restart_with_database(outage),
            Action::RestartSmWithPrefix(prefix) => {
                self.prefix = prefix;
                self.restart_manager(Duration::ZERO);
            }
            Action::FailOver(outage) => self.fail_over(outage),
            Action::HandOver => self.hand_over(),
            Action::PauseSm => self.managers.paused = true,
            Action::ResumeSm => self.resume_manager(),
            Action::ForgetSubscriptions => self.managers.master.subscriptions.clear(),
            Action::Configure(settings) => self.settings = settings,
            Action::SetKey(key) => self.config.sm_key = key,
            Action::SetFaults(faults) => self.faults = faults,
            _ => {}
        }
    }

    fn apply_to(&mut self, node: NodeId, action: Action) {
        match action {
            Action::Kill(_) | Action::Revive(_) => {
                let on = matches!(action, Action::Revive(_));
                let touched = self.nodes.set_power(node, on);
                self.links_changed(&touched);
            }
            Action::Unplug(_, port) | Action::Plug(_, port) => {
                let plugged = matches!(action, Action::Plug(..));
                let touched = self.nodes.set_plugged(node, port, plugged);
                self.links_changed(&touched);
            }
            Action::SetMute(_, mute) => self.nodes[node].mute = mute,
            Action::SetLinkDowned(_, port, count) => {
                self.nodes[node].cables[usize::from(port) - 1].downed = count;
            }
            Action::SetRate(_, port, rate) => self.retrain(node, port, rate),
            Action::SetEnabledRate(_, port, rate) => self.enable_rate(node, port, rate),
            Action::SetErrors(_, port, counter, value) => {
                self.nodes[node].cable_mut(port).errors[counter] = value;
            }
            Action::AddErrors(_, port, counter, rise) => {
                let value = &mut self.nodes[node].cable_mut(port).errors[counter];
                *value = value.saturating_add(rise);
            }
            Action::SetWideCounters(_, are_wide) => {
                let node = &mut self.nodes[node];
                (node.has_wide_counters, node.has_extended_counters) = (are_wide, are_wide);
            }
            Action::Rename(_, name) => {
                self.nodes[node].name = name;
                self.raise(self.local_change(node, LocalChanges::NODE_DESCRIPTION));
            }
            Action::SetCapabilities(_, capabilities) => {
                self.nodes[node].capabilities = capabilities;
                self.raise(self.local_change(node, LocalChanges::empty()));
            }
            Action::SetPartitions(_, table) => {
                self.nodes[node].pkeys = table;
                self.signal(node, LocalChange::Pkey);
            }
            Action::ChangeLid(_) => self.change_lid(node),
            Action::SetGuid(_, guid) => self.nodes.set_guid(node, guid),
            Action::AddAlias(_, alias) => {
                self.aliases.insert(alias, node);
                self.announce_alias(node, alias, true);
            }
            Action::RemoveAlias(_, alias) => {
                self.aliases
                    .retain(|&guid, &mut of| (guid, of) != (alias, node));
                self.announce_alias(node, alias, false);
            }
            Action::Trap(_, trap, details) => self.raise(DeviceNotice {
                issuer: node,
                trap: Some(trap),
                details,
            }),
            Action::VendorNotice(_, details) => self.raise(DeviceNotice {
                issuer: node,
                trap: None,
                details,
            }),
            Action::CreateGroupOf(mgid, _) => self.create_group(mgid, Some(node)),
            Action::QpError(_) => self.reset_qps(node),
            Action::FailDevice(_) => self.fail_qps(node),
            _ => {}
        }
    }

    fn announce_alias(&mut self, node: NodeId, alias: Guid, up: bool) {
        if self.settings.reports_aliases {
            self.announce(Notice::Alias { node, alias, up });
        }
    }

    fn links_changed(&mut self, touched: &[NodeId]) {
        let switches = touched.iter().filter(|&&node| self.nodes[node].is_switch());
        self.managers.misrouted |= switches.count() > 1;
        for &node in touched {
            self.managers.stale = true;
            if self.nodes[node].is_switch() {
                self.raise(self.link_change(node));
            } else if std::mem::take(&mut self.nodes[node].active) {
                self.signal(node, LocalChange::Down);
            }
        }
    }

    fn change_lid(&mut self, node: NodeId) {
        if self.nodes.change_lid(node) {
            self.signal(node, LocalChange::Lid);
            self.request_sweep();
        }
    }

    fn delete_group(&mut self, mgid: Gid) {
        if self.groups.remove(&mgid).is_some() {
            self.announce(Notice::GroupLeft(mgid));
        }
    }

    fn create_group(&mut self, mgid: Gid, member: Option<NodeId>) {
        if self.groups.insert(mgid, member).is_none() {
            self.announce(Notice::GroupJoined(mgid));
        }
    }
}
