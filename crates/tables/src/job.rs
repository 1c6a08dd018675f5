//! Scores whole files on all cores, in bounded memory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use ferroflow::Function;
use formats::Draft;
use kernels::Threads;
use serde_json::json;
use tensor::{Error, Result, ensure, error};

use crate::binding::Binding;
use crate::read::{self, BadRow, Chunk, Progress, Rows, Table, folder};
use crate::write::{Encoded, Encoder, text};
use crate::{InputFormat, OutputFormat, Plan, Settings};

/// How many chunks each thread may be ahead of the writer.
const AHEAD: usize = 3;

pub struct Job {
    /// Files, or folders of images. Their rows are written one after the other.
    pub inputs: Vec<PathBuf>,
    /// By default, what each file's name tells.
    pub input_format: Option<InputFormat>,
    pub output: PathBuf,
    pub output_format: Option<OutputFormat>,
    /// Gets a JSON line for each bad row. Without it, the first one ends the job.
    pub bad_rows: Option<PathBuf>,
    pub threads: usize,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    pub rows: u64,
    pub bad_rows: u64,
    pub bytes_read: u64,
    /// On how columns were matched.
    pub notes: Vec<String>,
}

struct Scored {
    encoded: Encoded,
    rows: usize,
    bad: Vec<BadRow>,
}

impl Job {
    /// Of all inputs. A pipe has none.
    pub fn bytes(&self) -> u64 {
        let size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
        self.inputs
            .iter()
            .map(|path| {
                if path.is_dir() {
                    folder::images(path).flatten().map(|file| size(&file)).sum()
                } else {
                    size(path)
                }
            })
            .sum()
    }

    /// The output appears only once it is whole. `report` is called after each chunk.
    pub fn run(
        &self,
        function: Function,
        mut settings: Settings,
        report: &mut dyn FnMut(&Totals),
    ) -> Result<Totals> {
        let by_name =
            || self.output.extension().unwrap_or_default().to_string_lossy().parse::<OutputFormat>();
        let format =
            self.output_format.map_or_else(by_name, Ok).map_err(|error| error.at(self.output.display()))?;
        self.check_paths()?;
        if self.inputs.iter().all(|path| path.is_dir())
            && !settings.keep.iter().any(|name| name == folder::PATH)
        {
            settings.keep.insert(0, folder::PATH.into());
        }
        let (plan, progress, mut totals) =
            (Plan::new(function, settings)?, Progress::default(), Totals::default());
        let mut tables = self
            .inputs
            .iter()
            .map(|path| Ok((path, read::open(path, self.input_format, &plan, &progress)?)))
            .peekable();
        let first = tables
            .peek()
            .ok_or_else(|| error!(InvalidArgument, "there is no input"))?
            .as_ref()
            .map_err(Error::clone)?;
        let encoder = Encoder::new(format, plan.schema(&first.1.schema), &plan);

        let (mut output, mut set_aside) =
            (Draft::new(&self.output)?, self.bad_rows.as_deref().map(Draft::new).transpose()?);
        let mut sink = encoder.begin(output.file(), &self.output)?;
        for table in tables {
            let (path, table) = table?;
            let new = table.binding.notes.iter().filter(|note| !totals.notes.contains(note));
            totals.notes.extend(Vec::from_iter(new.cloned()));
            let mut write = |Scored { encoded, rows, bad }| {
                for BadRow { number, error, text } in bad {
                    let Some((draft, name)) = set_aside.as_mut().zip(self.bad_rows.as_ref()) else {
                        let which = if path.is_dir() { text } else { format!("row {number}") };
                        return Err(error.at(format_args!("{}, {which}", path.display())));
                    };
                    let line = json!({"file": path.to_string_lossy(), "row": number, "error": error.message(), "text": text});
                    draft
                        .file()
                        .write_all(format!("{line}\n").as_bytes())
                        .map_err(|cause| Error::io(name, cause))?;
                    totals.bad_rows += 1;
                }
                (totals.rows, totals.bytes_read) = (totals.rows + rows as u64, progress.load(Relaxed));
                sink.write(encoded).map(|()| report(&totals))
            };
            self.score_table(path, table, &plan, &encoder, &mut write)?;
        }
        sink.finish()?;
        set_aside.map(Draft::commit).transpose()?;
        output.commit().map(|()| totals)
    }

    fn check_paths(&self) -> Result<()> {
        let real = |path: &PathBuf| {
            path.canonicalize()
                .or_else(|_| std::path::absolute(path))
                .ok()
                .filter(|path| !path.starts_with("/dev"))
        };
        let (written, mut taken) = (
            [&self.output].into_iter().chain(&self.bad_rows),
            Vec::from_iter(self.inputs.iter().filter_map(real)),
        );
        for path in written.filter_map(real) {
            ensure!(
                !taken.contains(&path),
                "{} would be overwritten, though it is an input or another output",
                path.display()
            );
            taken.push(path);
        }
        self.inputs
            .iter()
            .try_for_each(|path| path.metadata().map(drop).map_err(|cause| Error::io(path, cause)))
    }

    fn score_table(
        &self,
        path: &Path,
        table: Table,
        plan: &Plan,
        encoder: &Encoder,
        write: &mut dyn FnMut(Scored) -> Result<()>,
    ) -> Result<()> {
        let threads = if plan.has_state { 1 } else { self.threads.max(1) };
        // A thread takes a ticket for each chunk, and the writer gives it back.
        let (give_back, tickets) = mpsc::channel();
        (0..AHEAD * threads).for_each(|_| _ = give_back.send(()));
        let (source, (finished, results)) =
            (Mutex::new((tickets, table.chunks.enumerate().fuse().peekable())), mpsc::channel());
        let next = || {
            let mut source = source.lock().unwrap_or_else(PoisonError::into_inner);
            source.0.recv().ok().and_then(|()| Some((source.1.next()?, source.1.peek().is_none())))
        };
        thread::scope(|scope| {
            let (give_back, results) = (give_back, results);
            for finished in std::iter::repeat_n(finished, threads) {
                let (next, binding) = (&next, &table.binding);
                let work = move || {
                    while let Some(((index, chunk), is_last)) = next() {
                        let score =
                            || chunk.and_then(|chunk| self.score_chunk(chunk, binding, plan, encoder));
                        // While each core has a chunk, the kernels' pool would only get in the way.
                        let scored = if is_last || threads == 1 { score() } else { Threads::alone(score) };
                        let has_failed = scored.is_err();
                        if finished.send((index, scored)).is_err() || has_failed {
                            return;
                        }
                    }
                };
                thread::Builder::new()
                    .stack_size(8 << 20)
                    .spawn_scoped(scope, work)
                    .map_err(|cause| error!(ResourceExhausted, "cannot start a thread: {cause}"))?;
            }
            let (mut waiting, mut written) = (BTreeMap::new(), 0);
            for (index, scored) in results {
                waiting.insert(index, scored);
                while let Some(scored) = waiting.remove(&written) {
                    write(scored.map_err(|error: Error| error.at(path.display()))?)?;
                    written += 1;
                    _ = give_back.send(());
                }
            }
            Ok(())
        })
    }

    fn score_chunk(
        &self,
        chunk: Chunk,
        binding: &Arc<Binding>,
        plan: &Plan,
        encoder: &Encoder,
    ) -> Result<Scored> {
        let Rows { batch, numbers, mut bad } = chunk()?;
        let (mut stops, at_first) = (false, self.bad_rows.is_none());
        let scores = plan.score_rows(binding, &batch, &encoder.schema, &mut |row, error| {
            let shown = if batch.schema_ref().field(0).name() == folder::PATH {
                batch.project(&[0])
            } else {
                Ok(batch.clone())
            };
            let text = text::json_rows(&shown.map_err(crate::of_arrow)?.slice(row, 1))?;
            bad.push(BadRow {
                number: numbers[row],
                error: error.clone(),
                text: String::from_utf8_lossy(&text).trim_end().into(),
            });
            stops = at_first;
            if stops { Err(error) } else { Ok(()) }
        });
        bad.sort_by_key(|row| row.number);
        let scores =
            if stops { arrow_array::RecordBatch::new_empty(encoder.schema.clone()) } else { scores? };
        Ok(Scored { rows: scores.num_rows(), encoded: encoder.encode(scores)?, bad })
    }
}
