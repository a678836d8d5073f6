//! The real binary on a pseudo-terminal of 80 columns, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::pty::{Winsize, openpty};

use crate::Sandbox;

pub struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<vt100::Parser>>,
    child: Child,
}

impl Terminal {
    pub fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let pty = openpty(
            &Winsize {
                ws_row: 70,
                ws_col: 80,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        let mut command = sandbox.wrapped("exec setsid --ctty", arguments);
        command
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .env("HOME", sandbox.path(""))
            .envs(sandbox.environment.clone());
        let end = || pty.slave.try_clone().unwrap();
        let child = command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let keyboard = File::from(pty.master);
        let screen = Arc::new(Mutex::new(vt100::Parser::new(
            70.try_into().unwrap(),
            80.try_into().unwrap(),
            0,
        )));
        let mut output = keyboard.try_clone().unwrap();
        let drawn = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                drawn.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self {
            keyboard,
            screen,
            child,
        }
    }

    pub fn at_prompt(sandbox: &Sandbox) -> Self {
        let this = Self::start(sandbox, &[]);
        this.ends_with("pramen>");
        this
    }

    pub fn text(&self) -> String {
        self.screen
            .lock()
            .unwrap()
            .screen()
            .contents()
            .trim_end()
            .to_owned()
    }

    pub fn has_colour(&self) -> bool {
        let screen = self.screen.lock().unwrap();
        let mut cells = (0..70).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            screen.screen().cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    }

    #[track_caller]
    pub fn until(&self, condition: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let text = self.text();
            if condition(&text) {
                return text;
            }
            assert!(
                started.elapsed() < Duration::from_secs(40),
                "the screen stays at:\n{text}"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn ends_with(&self, end: &str) -> String {
        self.until(|text| text.ends_with(end))
    }

    pub fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Clears the screen, types `entry`, and returns what there is once the prompt is back.
    #[track_caller]
    pub fn enter(&self, entry: &str) -> String {
        self.submit(entry);
        self.prompt()
    }

    #[track_caller]
    pub fn submit(&self, entry: &str) {
        self.press("\x0c");
        self.until(|text| !text.contains('\n'));
        self.press(&format!("{entry}\r"));
    }

    #[track_caller]
    pub fn prompt(&self) -> String {
        self.until(|text| {
            ["\npramen>", "\npramen*>", "\npramen!>"]
                .iter()
                .any(|prompt| text.ends_with(prompt))
        })
    }

    pub fn exit_code(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
