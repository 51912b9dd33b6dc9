//! The lab's rates and error counters, as Debian's tools see them.

use ibwatch_lab::{Lab, Topology};

#[test]
fn declared_and_changed_rates_and_counters_are_what_the_tools_read() {
    let mut fabric = Topology::small().with_rate("4xHDR");
    fabric.set_rate("host2", 1, "2xEDR");
    let lab = Lab::start(fabric);
    lab.set_width("host5", 1, 1);
    lab.set_speed("leaf2", 5, "FDR");
    lab.set_width("host9", 1, 1);
    lab.set_width("host9", 1, 4);
    lab.set_errors("leaf1", 2, "SymbolErrorCounter", 5000);
    lab.set_errors("host3", 1, "PortRcvErrors", 7);

    let links = lab.iblinkinfo("host1");
    assert_eq!(links.len(), 2 * (16 + 8));
    let host5 = (lab.guid("host5"), 1);
    assert_eq!(links[&(lab.guid("leaf1"), 2)], (host5, "1xHDR".into()));
    assert_eq!(links[&(lab.guid("host2"), 1)].1, "2xEDR");
    assert_eq!(links[&(lab.guid("spine0"), 3)].1, "4xFDR");
    let usual = links.values().filter(|(_, rate)| rate == "4xHDR");
    assert_eq!(usual.count(), links.len() - 2 * 3);

    let errors = lab.ibqueryerrors("host1");
    assert_eq!(errors[&(lab.guid("leaf1"), 2)]["SymbolErrorCounter"], 5000);
    assert_eq!(errors[&(lab.guid("host3"), 1)]["PortRcvErrors"], 7);
}
