//! A relay on loopback that can stop a conversation at a chosen message, fall silent, or be slow.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::wait_for;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// The server does not get the message.
    Before,
    /// The server has answered it, and the client does not get the answer.
    After,
}

#[derive(Default)]
struct State {
    trap: Mutex<Option<(&'static str, When)>>,
    is_sprung: AtomicBool,
    is_released: AtomicBool,
    is_cut: AtomicBool,
    is_down: AtomicBool,
    sent: AtomicUsize,
    accepted: AtomicUsize,
    /// The connections whose numbers are lower than this carry nothing, and never close.
    silent_below: AtomicUsize,
    /// What all connections together carry to the server in a second; 0 for no limit.
    bytes_per_second: AtomicUsize,
    link: Mutex<()>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = Arc::clone(&this.state);
        std::thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .filter(|_| !state.is_down.load(SeqCst))
            {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let number = state.accepted.fetch_add(1, SeqCst);
                let holds_answer = Arc::new(AtomicBool::new(false));
                for (from, to, is_request) in [
                    (
                        client.try_clone().unwrap(),
                        server.try_clone().unwrap(),
                        true,
                    ),
                    (server, client, false),
                ] {
                    let state = Arc::clone(&state);
                    let holds_answer = Arc::clone(&holds_answer);
                    std::thread::spawn(move || {
                        to.set_nodelay(true).unwrap();
                        let is_silent = || number < state.silent_below.load(SeqCst);
                        relay(&from, &to, is_request, &state, &holds_answer, &is_silent);
                        while is_silent() && !state.is_down.load(SeqCst) {
                            std::thread::sleep(Duration::from_millis(100));
                        }
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        this
    }

    /// Holds the first message to the server that contains `text`.
    pub fn trap(&self, text: &'static str, when: When) {
        for flag in [
            &self.state.is_sprung,
            &self.state.is_released,
            &self.state.is_cut,
        ]
        .iter()
        {
            flag.store(false, SeqCst);
        }
        *self.state.trap.lock().unwrap() = Some((text, when));
    }

    #[track_caller]
    pub fn wait(&self) {
        wait_for("the trapped message", || self.state.is_sprung.load(SeqCst));
    }

    pub fn release(&self) {
        self.state.is_released.store(true, SeqCst);
    }

    /// Closes the connection that is held.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.release();
    }

    /// Closes every connection from now on.
    pub fn go_down(&self) {
        self.state.is_down.store(true, SeqCst);
        self.cut();
    }

    /// From now on the open connections carry nothing, and neither end hears that the other has
    /// closed one.
    pub fn silence_open_connections(&self) {
        self.state
            .silent_below
            .store(self.state.accepted.load(SeqCst), SeqCst);
    }

    /// The same for new connections too, until [`Self::silence_open_connections`] lets later ones
    /// through.
    pub fn silence_all_connections(&self) {
        self.state.silent_below.store(usize::MAX, SeqCst);
    }

    pub fn slow_down(&self, bytes_per_second: usize) {
        self.state.bytes_per_second.store(bytes_per_second, SeqCst);
    }

    pub fn come_back(&self) {
        for flag in [&self.state.is_down, &self.state.is_cut].iter() {
            flag.store(false, SeqCst);
        }
    }

    /// The bytes that servers have sent through it.
    pub fn bytes_received(&self) -> usize {
        self.state.sent.load(SeqCst)
    }
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_request: bool,
    state: &State,
    holds_answer: &AtomicBool,
    is_silent: &dyn Fn() -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from
            .read(&mut buffer)
            .ok()
            .filter(|count| *count > 0 && !state.is_down.load(SeqCst))?;
        let holds = if is_request {
            let sprung = state.trap.lock().unwrap().take_if(|(text, _)| {
                memchr::memmem::find(&buffer[..count], text.as_bytes()).is_some()
            });
            holds_answer.fetch_or(matches!(sprung, Some((_, When::After))), SeqCst);
            matches!(sprung, Some((_, When::Before)))
        } else {
            state.sent.fetch_add(count, SeqCst);
            holds_answer.swap(false, SeqCst)
        };
        if holds {
            state.is_sprung.store(true, SeqCst);
            wait_for("the test to go on", || state.is_released.load(SeqCst));
            (!state.is_cut.load(SeqCst)).then_some(())?;
        }
        if is_silent() {
            return None;
        }
        if let (true, rate @ 1..) = (is_request, state.bytes_per_second.load(SeqCst)) {
            let _link = state.link.lock().unwrap();
            std::thread::sleep(Duration::from_secs_f64(count as f64 / rate as f64));
        }
        to.write_all(&buffer[..count]).ok()?;
    }
}
