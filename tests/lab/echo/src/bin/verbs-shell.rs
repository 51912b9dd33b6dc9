//! Calls one verb for each line of input and prints its result or errno. The lab's tests
//! check the stand-in with it.

use std::io;

use ibwatch_lab_echo::{Endpoint, GRH};
use ibwatch_lab_wire::datagram::MAX_MAD;
use ibwatch_lab_wire::mad::{self, method};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::{ibv_send_flags, ibv_wc, ibv_wc_flags, ibv_wc_opcode, ibv_wc_status};

const RECEIVES: usize = 8;
const CLASS_PORT_INFO: u16 = 1;
/// Its top bits show whether a wire leaves a TID unchanged.
const TID: u64 = 0xfedc_ba98_7654_3210;

fn number(word: &str) -> u128 {
    word.strip_prefix("0x")
        .map_or_else(|| word.parse(), |hex| u128::from_str_radix(hex, 16))
        .expect("a number")
}

fn describe(endpoint: &Endpoint, wc: &ibv_wc) -> String {
    if wc.status != ibv_wc_status::IBV_WC_SUCCESS {
        return format!("status {}", wc.status);
    }
    if wc.opcode != ibv_wc_opcode::IBV_WC_RECV {
        return "sent".into();
    }
    let bytes = endpoint.received(wc);
    let mut text = format!(
        "received {} tid {:#x}",
        bytes.len() - GRH,
        mad::be64(bytes, GRH + mad::TID)
    );
    if wc.wc_flags & ibv_wc_flags::IBV_WC_GRH.0 != 0 {
        text += &format!(" from {:#x}", u128::from_be_bytes(mad::array(bytes, 8)));
    }
    text
}

fn run(endpoint: &mut Endpoint, words: &[&str]) -> io::Result<String> {
    match *words {
        ["init", qkey, index] => {
            endpoint.move_to(IBV_QPS_INIT, number(qkey) as u32, number(index) as u16)?
        }
        ["rtr"] => endpoint.move_to(IBV_QPS_RTR, 0, 0)?,
        ["rts"] => endpoint.move_to(IBV_QPS_RTS, 0, 0)?,
        ["error"] => endpoint.move_to(IBV_QPS_ERR, 0, 0)?,
        ["reset"] => endpoint.move_to(IBV_QPS_RESET, 0, 0)?,
        ["address"] => endpoint.address_sm(None)?,
        ["address", gid] => endpoint.address_sm(Some(number(gid)))?,
        ["corrupt-key"] => endpoint.lkey += 1,
        ["receive"] => endpoint.post_receive(0)?,
        ["arm"] => endpoint.arm()?,
        ["send", qkey, length] => {
            let mut mad = mad::sa(method::GET, TID, CLASS_PORT_INFO, &[]).to_vec();
            mad.resize(number(length) as usize, 0);
            endpoint.send(&mad, number(qkey) as u32, ibv_send_flags::IBV_SEND_SIGNALED)?;
        }
        ["qpn"] => return Ok(endpoint.qpn().to_string()),
        ["path"] => return Ok(endpoint.ibdev_path()),
        ["port"] => {
            let port = endpoint.port()?;
            return Ok(format!(
                "state {} lid {} sm {} layer {} flags {}",
                port.state, port.lid, port.sm_lid, port.link_layer, port.flags
            ));
        }
        ["poll"] => {
            return Ok(endpoint
                .poll()
                .map_or("none".into(), |wc| describe(endpoint, &wc)));
        }
        ["fired"] => return Ok(endpoint.completion_event(0)?.to_string()),
        ["event"] => {
            return Ok(endpoint
                .async_event()?
                .map_or("none".into(), |event| event.to_string()));
        }
        _ => panic!("unknown command {words:?}"),
    }
    Ok("ok".into())
}

fn main() -> io::Result<()> {
    let mut endpoint = None;
    for line in io::stdin().lines() {
        let line = line?;
        let outcome = match line.split(' ').collect::<Vec<_>>().as_slice() {
            ["open"] => Endpoint::open(RECEIVES, MAX_MAD)
                .map(|new| endpoint = Some(new))
                .map(|()| "ok".into()),
            words => run(endpoint.as_mut().expect("`open` comes first"), words),
        };
        println!(
            "{}",
            outcome.unwrap_or_else(|error| format!("errno {}", error.raw_os_error().unwrap_or(0)))
        );
    }
    Ok(())
}
