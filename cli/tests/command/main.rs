//! The command, run as users run it.

mod ann;
mod bench;
mod index;
mod joins;
mod kmeans;
mod knn;
mod outputs;
mod serving;
mod tables;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder of files, in which the command runs.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_fbin(&self, name: &str, dim: u32, values: &[f32]) {
        let words = [values.len() as u32 / dim, dim].into_iter().chain(values.iter().map(|value| value.to_bits()));
        fs::write(self.path(name), words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The shape and the values of one array in an `.npz`.
    fn array<T: npyz::Deserialize>(&self, file: &str, name: &str) -> (Vec<u64>, Vec<T>) {
        let mut archive = zip::ZipArchive::new(File::open(self.path(file)).unwrap()).unwrap();
        let array = npyz::NpyFile::new(archive.by_name(&format!("{name}.npy")).unwrap()).unwrap();
        (array.shape().to_vec(), array.into_vec().unwrap())
    }

    fn command(&self, arguments: &str) -> Command {
        // On a machine that the tests were copied to, the program is somewhere else.
        let program = std::env::var_os("NEARWARP_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_nearwarp").into());
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// Returns standard output.
    #[track_caller]
    fn succeeds(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns standard output, of a command whose standard error holds `words`.
    #[track_caller]
    fn warns(&self, arguments: &str, words: &str) -> String {
        let output = self.run(arguments);
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && messages.contains(words), "{messages}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// One message that holds `words`, and no new file.
    #[track_caller]
    fn fails(&self, arguments: &str, words: &str) {
        let files = || fs::read_dir(self.0.path()).unwrap().count();
        let before = files();
        let output = self.run(arguments);
        let messages = String::from_utf8(output.stderr).unwrap();
        let errors: Vec<_> = messages.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(!output.status.success() && errors.len() == 1 && errors[0].contains(words), "{messages}");
        assert_eq!((files(), output.stdout.len()), (before, 0));
    }
}

#[test]
fn info_describes_a_file_or_the_device() {
    let folder = Folder::new();
    folder.write_fbin("a.fbin", 3, &[0.0; 6]);
    assert_eq!(folder.succeeds("info a.fbin"), "rows: 2\ndimension: 3\ntype: f32\n");
    assert!(folder.succeeds("info --device emulator").contains("device: emulator"));
    folder.fails("info --device cuda:99", "cannot use the GPU");
}

#[test]
fn the_environment_chooses_the_device_and_the_kernels() {
    let info = |device| {
        Folder::new().command("info").env("NEARWARP_DEVICE", device).env("NEARWARP_PORTABLE", "1").output().unwrap()
    };
    let chosen = info("emulator");
    assert!(
        String::from_utf8_lossy(&chosen.stdout).contains("device: emulator\nkernels: sm_80")
            && chosen.stderr.is_empty()
    );
    assert!(String::from_utf8_lossy(&info("tpu").stderr).contains("NEARWARP_DEVICE: `tpu`"));
    let automatic = info("");
    let facts = String::from_utf8_lossy(&automatic.stdout);
    assert_eq!(facts.contains("device: cpu"), facts.contains("chosen because: no GPU was found"), "{facts}");
    assert!(!facts.contains("emulator") && automatic.stderr.is_empty());
}

#[test]
fn the_cpu_takes_its_threads_and_instructions_from_flags_and_the_environment() {
    let folder = Folder::new();
    assert!(folder.succeeds("info --device cpu --threads 1").contains("threads: 1"));
    folder.fails("info --device cpu --threads 0", "at least 1");
    let info = |name, value| {
        let output = folder.command("info --device cpu").env(name, value).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(info("NEARWARP_THREADS", "1").contains("threads: 1"));
    assert!(info("NEARWARP_THREADS", "many").contains("NEARWARP_THREADS: must be a whole number"));
    assert!(info("NEARWARP_SIMD", "plain").contains("kernels: plain"));
    assert!(info("NEARWARP_SIMD", "mmx").contains("NEARWARP_SIMD: is `mmx`, and this processor has plain"));
}
