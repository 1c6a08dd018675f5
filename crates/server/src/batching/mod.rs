//! Runs requests together. A batch that fails is never the answer: each of its requests then runs alone.

mod parameters;
mod tensors;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tensor::{DType, Result, Shape, Tensor, bail, ensure};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

pub use self::parameters::Parameters;
use self::tensors::{join, rows_of};
use crate::inference::{Call, Runner, Visit, size_of_tensors};
use crate::metrics::{NO_LABELS, micros};
use crate::servable::Servable;
use crate::{Server, lock};

/// How long a loop may hold up a batch whose requests have no deadline.
const MOST_PATIENCE: Duration = Duration::from_secs(15);

/// A version's batches that have yet to run.
pub struct Queue {
    parameters: Parameters,
    batches: Mutex<Vec<Batch>>,
}

struct Batch {
    runner: Arc<Runner>,
    kind: Kind,
    rows: usize,
    members: Vec<Member>,
    is_full: Arc<Notify>,
}

/// What requests must have in common: of each input the type, and the shape of a row as far as it is not padded.
type Kind = Vec<(DType, Shape)>;

struct Member {
    piece: Piece,
    since: Instant,
    deadline: Option<Instant>,
    reply: oneshot::Sender<Reply>,
}

/// Some rows of a request.
#[derive(Clone)]
struct Piece {
    inputs: Vec<Tensor>,
    rows: usize,
    call: Arc<Call>,
}

enum Reply {
    Outputs(Vec<Tensor>),
    /// The piece is to be run by its own request, with the batch's turn if it was all of the batch.
    Alone(Option<OwnedSemaphorePermit>),
}

/// Runs a call of a version that has a queue.
pub async fn run(visit: &Visit<'_>, call: Call) -> Result<Vec<Tensor>> {
    let (server, call) = (visit.server, Arc::new(call));
    let Some(queue) = &call.servable.queue else { bail!(Internal, "the version has no queue") };
    let rows = queue.check(&call.inputs)?;
    // Running a request twice must do no harm.
    if rows == 0 || !call.runner.function.is_read_only() {
        let whole = Piece { inputs: call.inputs.clone(), rows, call: call.clone() };
        return run_pieces(server, &[whole], None, Some(visit.turns)).await;
    }
    let answer = |(piece, reply): (Piece, oneshot::Receiver<Reply>)| async move {
        match reply.await.unwrap_or(Reply::Alone(None)) {
            Reply::Outputs(outputs) => Ok(outputs),
            Reply::Alone(turn) => {
                run_pieces(server, &[piece], None, turn.is_none().then_some(visit.turns)).await
            }
        }
    };
    let parts = try_join_all(queue.enqueue(visit, &call, rows)?.into_iter().map(answer)).await?;
    let output = |index: usize| {
        let tensors: Vec<_> = parts.iter().map(|part| &part[index]).collect();
        let are_alike = tensors.iter().all(|tensor| tensor.shape()[1..] == tensors[0].shape()[1..]);
        ensure!(
            are_alike,
            FailedPrecondition,
            "the pieces of a split request have outputs of different shapes"
        );
        join(&tensors, rows)
    };
    (0..call.runner.function.outputs().len()).map(output).collect()
}

impl Queue {
    pub fn new(parameters: Parameters) -> Self {
        Self { parameters, batches: Mutex::default() }
    }

    /// The rows of a request that can be batched.
    fn check(&self, inputs: &[Tensor]) -> Result<usize> {
        ensure!(
            !inputs.is_empty() && inputs.iter().all(|input| input.rank() > 0),
            "Batching Run() input tensors must have at least one dimension"
        );
        let (rows, most) = (inputs[0].shape()[0], self.parameters.largest_request);
        ensure!(
            inputs.iter().all(|input| input.shape()[0] == rows),
            "Batching Run() input tensors must have equal 0th-dimension size"
        );
        ensure!(rows <= most, "Task size {rows} is larger than maximum input batch size {most}");
        Ok(rows)
    }

    /// Finds room for all the rows of a request, or for none.
    fn enqueue(
        &self,
        visit: &Visit,
        call: &Arc<Call>,
        rows: usize,
    ) -> Result<Vec<(Piece, oneshot::Receiver<Reply>)>> {
        let Parameters { largest_batch, splits, most_batches, pads, .. } = self.parameters;
        // An empty tensor has no element to be padded with, so it goes only with its like.
        let row = |input: &Tensor| {
            input.shape()[1..]
                .iter()
                .map(|&size| if pads && !input.is_empty() { usize::MAX } else { size })
                .collect()
        };
        let kind: Kind = call.inputs.iter().map(|input| (input.dtype(), row(input))).collect();
        let is_alike = |batch: &Batch| Arc::ptr_eq(&batch.runner, &call.runner) && batch.kind == kind;

        let mut batches = lock(&self.batches);
        let last = batches.iter().rposition(is_alike);
        let room = last
            .map(|last| largest_batch - batches[last].rows)
            .filter(|&room| splits || room >= rows)
            .unwrap_or(0);
        let new_batches = rows.saturating_sub(room).div_ceil(largest_batch);
        ensure!(
            new_batches == 0
                || batches.iter().filter(|batch| is_alike(batch)).count() + new_batches <= most_batches,
            Unavailable,
            "The batch scheduling queue to which this task was submitted is full"
        );
        if let Some(last) = last.filter(|_| new_batches > 0) {
            batches[last].is_full.notify_one();
        }
        let (mut start, mut pieces, mut open) = (0, Vec::new(), last.filter(|_| room > 0));
        while start < rows {
            let index = open.take().unwrap_or_else(|| {
                let is_full = Arc::new(Notify::new());
                tokio::spawn(close(visit.server.clone(), call.servable.clone(), is_full.clone()));
                batches.push(Batch {
                    runner: call.runner.clone(),
                    kind: kind.clone(),
                    rows: 0,
                    members: Vec::new(),
                    is_full,
                });
                batches.len() - 1
            });
            let batch = &mut batches[index];
            let taken = start..rows.min(start + largest_batch - batch.rows);
            let inputs =
                call.inputs.iter().map(|input| rows_of(input, taken.clone())).collect::<Result<_>>()?;
            let (piece, (reply, answer)) =
                (Piece { inputs, rows: taken.len(), call: call.clone() }, oneshot::channel());
            batch.members.push(Member {
                piece: piece.clone(),
                since: Instant::now(),
                deadline: visit.deadline,
                reply,
            });
            (start, batch.rows) = (taken.end, batch.rows + taken.len());
            if batch.rows == largest_batch {
                batch.is_full.notify_one();
            }
            pieces.push((piece, answer));
        }
        Ok(pieces)
    }
}

/// A batch takes requests until it is full or due, and on until there is a thread for it.
async fn close(server: Arc<Server>, servable: Arc<Servable>, is_full: Arc<Notify>) {
    let Some(queue) = &servable.queue else { return };
    match queue.parameters.timeout {
        Duration::ZERO => tokio::task::yield_now().await,
        timeout => _ = tokio::time::timeout(timeout, is_full.notified()).await,
    }
    let turn = server.batch_turns.clone().acquire_owned().await.ok();
    let batch = lock(&queue.batches).extract_if(.., |batch| Arc::ptr_eq(&batch.is_full, &is_full)).next();
    let mut members = batch.map(|batch| batch.members).unwrap_or_default();
    members.retain(|member| !member.reply.is_closed());

    let pool = server.settings.batching.as_ref().and_then(|shared| shared.thread_pool_name.as_deref());
    let waits =
        server.metrics.queuing_latency.with_label_values(&[pool.unwrap_or("model_server_batch_threads")]);
    members.iter().for_each(|member| waits.observe(micros(member.since.elapsed())));
    if members.len() < 2 {
        _ = members.pop().map(|only| only.reply.send(Reply::Alone(turn)));
        return;
    }
    // One request's endless loop must leave the others the time to run alone.
    let now = Instant::now();
    let patience = members
        .iter()
        .filter_map(|member| Some((member.deadline? - now) / 2))
        .fold(MOST_PATIENCE, Duration::min);
    let pieces: Vec<_> = members.iter().map(|member| member.piece.clone()).collect();
    let Ok(outputs) = run_pieces(&server, &pieces, Some(now + patience), None).await else { return };
    let mut start = 0;
    for Member { piece, reply, .. } in members {
        let own =
            outputs.iter().map(|output| rows_of(output, start..start + piece.rows)).collect::<Result<_>>();
        _ = reply.send(own.map_or(Reply::Alone(None), Reply::Outputs));
        start += piece.rows;
    }
}

/// The outputs for the rows of all the pieces, of which there is at least one.
async fn run_pieces(
    server: &Server,
    pieces: &[Piece],
    patience: Option<Instant>,
    turns: Option<&Arc<Semaphore>>,
) -> Result<Vec<Tensor>> {
    let (Call { runner, servable, .. }, metrics) = (&*pieces[0].call, &server.metrics);
    let rows = pieces.iter().map(|piece| piece.rows).sum();
    let padded =
        servable.queue.as_ref().filter(|_| rows > 0).map_or(rows, |queue| queue.parameters.rounded(rows));
    metrics.input_batch_size.with_label_values(NO_LABELS).observe(rows as f64);
    metrics.processed_batch_size.with_label_values(NO_LABELS).observe(padded as f64);
    metrics.padding_size.with_label_values(&[padded.to_string()]).observe((padded - rows) as f64);
    metrics.wrapped_run_count.with_label_values(NO_LABELS).inc();

    let input =
        |index: usize| join(&pieces.iter().map(|piece| &piece.inputs[index]).collect::<Vec<_>>(), padded);
    let bytes = pieces.iter().map(|piece| size_of_tensors(&piece.inputs)).sum::<usize>();
    // Copying is some ten times as fast as decoding.
    let inputs = server
        .executor
        .code(bytes / 10, || (0..pieces[0].inputs.len()).map(input).collect::<Result<_>>())
        .await?;
    let held = pieces.iter().flat_map(|piece| piece.call.held.clone()).collect();
    let call = Call { runner: runner.clone(), inputs, patience, held, servable: servable.clone() };
    let trim = |output: &Tensor| {
        ensure!(output.rank() > 0, FailedPrecondition, "Batched output tensor has 0 dimensions");
        ensure!(
            output.shape()[0] == padded,
            FailedPrecondition,
            "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes of the input tensors"
        );
        rows_of(output, 0..rows)
    };
    server.executor.run(call, turns).await?.iter().map(trim).collect()
}
