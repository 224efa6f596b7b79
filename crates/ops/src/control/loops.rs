//! `While` loops, which become a `Scan` when their number of steps can be found.
//!
//! The body is traced a few times to learn what each value does from step to step. It starts out as constant, and is
//! demoted to a counter or a carry when a trace shows it changing. The condition is then evaluated for all steps at
//! once. If it depends on data and a gradient is wanted, the steps are counted on the data at hand, and the plan
//! checks that count whenever it runs.

use ringstep_ir::{BinaryOp, Expr, Loop, Prim};
use ringstep_tensor::{Bool, Result, bail, ensure, error};

use super::{List, is_true, truth};
use crate::families::common::alike;
use crate::registry::Registry;
use crate::trace::{Operand, Tracer};
use crate::{Kernel, Lowering, Program};

/// Longer loops run step by step, where they need no memory for each step and can be cancelled.
const MAX_STEPS: usize = 1 << 20;
/// The most steps of a loop that is differentiated although it cannot be a `Scan`.
const MAX_UNROLLED: usize = 1000;

pub(super) fn declare(ops: &mut Registry) {
    alike!(ops, "(input: T) -> (output: T) {T: list(type), cond: func, body: func, output_shapes: list(shape) = [], \
         parallel_iterations: int = 10}", While | StatelessWhile => Kernel::Control(lower));
}

fn lower(cx: &mut Lowering) -> Result<()> {
    let library = cx.tracer.environment.library();
    let (condition, body) = (library.instantiate(&cx.attr("cond")?)?, library.instantiate(&cx.attr("body")?)?);
    let mut inputs = cx.inputs.to_vec();
    // A bound that is at hand makes the loop a counted one.
    for (slot, input) in inputs.iter_mut().enumerate().take(condition.input_dtypes().len()) {
        if let Operand::Tensor(value) = input
            && value.dtype().is_integer()
            && value.count() == 1
            && condition.is_needed_from(slot, 0)
            && cx.tracer.depth == 0
            && let Some(bound) = cx.tracer.value_at_hand(*value)?
        {
            *value = cx.builder().constant(bound);
        }
    }
    let roles = vec![[Role::Constant; 2]; inputs.len()];
    let mut counted = Counted { condition: &condition, body: &body, state: inputs, variables: Vec::new(), roles };
    cx.tracer.open_loops += 1;
    let scanned = cx.tracer.attempt(|tracer| counted.lower(tracer));
    cx.tracer.open_loops -= 1;
    // Whatever is really wrong with the loop shows again when it runs step by step.
    cx.outputs = match scanned {
        Ok(results) => results,
        Err(_) if cx.tracer.is_on_tape => unroll(cx.tracer, &condition, &body, cx.inputs.to_vec())?,
        Err(_) => return Err(cx.tracer.interrupt()),
    };
    cx.tracer.needs_value = false;
    Ok(())
}

fn test<'b>(tracer: &mut Tracer<'b>, condition: &Program, arguments: &[Operand<'b>]) -> Result<Expr<'b>> {
    match tracer.call(condition, arguments)?[..] {
        [Operand::Tensor(value)] => truth(value),
        _ => bail!(InvalidArgument, "a loop's condition must give one tensor"),
    }
}

fn unroll<'b>(
    tracer: &mut Tracer<'b>,
    condition: &Program,
    body: &Program,
    mut values: Vec<Operand<'b>>,
) -> Result<Vec<Operand<'b>>> {
    tracer.needs_value = false;
    for _ in 0..=MAX_UNROLLED {
        let goes_on = test(tracer, condition, &values)?;
        if !is_true(&tracer.value_of(goes_on)?)? {
            return Ok(values);
        }
        values = tracer.call(body, &values)?;
    }
    bail!(
        ResourceExhausted,
        "a loop that is not compiled as one can be differentiated for at most {MAX_UNROLLED} steps"
    )
}

/// What a value does from step to step.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Constant,
    /// It changes, and has not been seen as a stand-in yet.
    Changing,
    /// An integer that grows by this much.
    Counter(i64),
    Carry,
}

/// The two expressions of an operand that can change: a tensor or a list's length, and a list's buffer.
fn cells<'a, 'b>(operand: &'a mut Operand<'b>) -> [Option<&'a mut Expr<'b>>; 2] {
    match operand {
        Operand::Tensor(value) => [Some(value), None],
        Operand::List(List { length, buffer, .. }) => [Some(length), buffer.as_mut()],
        _ => [None, None],
    }
}

/// By how much `next` is more than `current`, if that is a constant integer.
fn increment(current: Expr, next: Expr) -> Option<i64> {
    let Prim::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) = next.node().prim else { return None };
    let operands = next.operands_if(|_| current.dtype().is_integer() && current.rank() == 0)?;
    let amount = |index: usize| {
        i64::from(
            operands[index].known().ok()??.item::<i32>().ok().filter(|&step| operands[index].is_all(step.into()))?,
        )
        .into()
    };
    match (op, operands[0] == current, operands[1] == current) {
        (BinaryOp::Add, true, _) => amount(1),
        (BinaryOp::Add, _, true) => amount(0),
        (_, true, _) => amount(1).map(|step: i64| -step),
        _ => None,
    }
}

struct Counted<'a, 'b> {
    condition: &'a Program,
    body: &'a Program,
    /// The first step's arguments, and then the values of `variables`.
    state: Vec<Operand<'b>>,
    /// The tracer's variables that the body writes.
    variables: Vec<usize>,
    /// For each cell of the state.
    roles: Vec<[Role; 2]>,
}

impl<'b> Counted<'_, 'b> {
    fn lower(&mut self, tracer: &mut Tracer<'b>) -> Result<Vec<Operand<'b>>> {
        let first = tracer.attempt(|tracer| test(tracer, self.condition, &self.state))?;
        if first.is_all(0.0) {
            return Ok(self.state.clone());
        }
        while self.learn(tracer)? {}
        let (steps, is_guessed) = self.count_steps(tracer)?;
        let expect = |tracer: &mut Tracer<'b>, state: &[Operand<'b>], goes_on: bool| {
            let before = tracer.written();
            let holds = test(tracer, self.condition, self.arguments(state))?;
            ensure!(
                tracer.written().into_iter().flatten().eq(before.into_iter().flatten()),
                "the condition writes to a variable"
            );
            if is_guessed { tracer.assume(if goes_on { holds } else { !holds }) } else { Ok(()) }
        };
        let mut last = self.state.clone();
        if steps > 0 {
            last = self.run(tracer, steps, |tracer, current| expect(tracer, current, true).map(|()| None), true)?.0;
        }
        self.set_variables(tracer, &last);
        expect(tracer, &last, false)?;
        Ok(self.arguments(&last).to_vec())
    }

    fn arguments<'s>(&self, state: &'s [Operand<'b>]) -> &'s [Operand<'b>] {
        &state[..state.len() - self.variables.len()]
    }

    fn set_variables(&self, tracer: &mut Tracer<'b>, state: &[Operand<'b>]) {
        for (&index, value) in self.variables.iter().zip(&state[state.len() - self.variables.len()..]) {
            if let Operand::Tensor(value) = value {
                tracer.variables[index].written = Some(*value);
            }
        }
    }

    /// The state at a step, given the first step's, the step's number and a way to get each carry.
    fn state_at(
        &self,
        mut state: Vec<Operand<'b>>,
        step: Expr<'b>,
        mut carry: impl FnMut(Expr<'b>) -> Expr<'b>,
    ) -> Vec<Operand<'b>> {
        for (cell, role) in state.iter_mut().flat_map(cells).zip(self.roles.as_flattened()) {
            match (cell, *role) {
                (Some(cell), Role::Counter(by)) => *cell = *cell + step.cast(cell.dtype()) * by as f64,
                (Some(cell), Role::Changing | Role::Carry) => *cell = carry(*cell),
                _ => {}
            }
        }
        state
    }

    /// Traces the body once, and returns the next state.
    fn step(&self, tracer: &mut Tracer<'b>, current: &[Operand<'b>]) -> Result<Vec<Operand<'b>>> {
        let mut next = tracer.call(self.body, self.arguments(current))?;
        next.extend(self.variables.iter().filter_map(|&index| tracer.variables[index].written.map(Operand::Tensor)));
        ensure!(next.len() == current.len(), "a loop's body must give as many tensors as it takes");
        Ok(next)
    }

    /// Traces a step under what is known so far. Returns whether that showed something new.
    fn learn(&mut self, tracer: &mut Tracer<'b>) -> Result<bool> {
        let (mut current, mut next, written) = tracer.tentatively(|tracer| {
            let mut probe = Loop::open(tracer.builder, 1);
            let current = self.state_at(self.state.clone(), probe.index(), |initial| probe.carry(initial));
            self.set_variables(tracer, &current);
            let before = tracer.written();
            let next = self.step(tracer, &current)?;
            let is_written = |&index: &usize| tracer.variables[index].written != before.get(index).copied().flatten();
            Ok((current, next, Vec::from_iter((0..tracer.variables.len()).filter(is_written))))
        })?;
        let before = (self.state.clone(), self.roles.clone());
        for (((initial, current), next), roles) in
            self.state.iter_mut().zip(&mut current).zip(&mut next).zip(&mut self.roles)
        {
            match (initial, *next) {
                // A buffer needs a row for writes to it to show.
                (Operand::List(list), Operand::List(List { buffer: Some(like), .. }))
                    if list.buffer.is_none_or(|own| own.shape()[0] < like.shape()[0].min(1)) =>
                {
                    *list = list.filled_like(like)?;
                    *list = list.with_room((list.known_length()? == 0).into())?;
                }
                (Operand::Tensor(_), Operand::Tensor(_)) | (Operand::List(_), Operand::List(_)) => {}
                (initial, next) => ensure!(*initial == next, "a loop's resource changes"),
            }
            for ((current, next), role) in cells(current).into_iter().zip(cells(next)).zip(roles) {
                let (Some(&mut current), Some(&mut next)) = (current, next) else { continue };
                ensure!(current == next || current.dtype().is_plain(), "a loop's string changes");
                *role = match (*role, increment(current, next)) {
                    (Role::Constant, _) => {
                        if current == next {
                            Role::Constant
                        } else {
                            Role::Changing
                        }
                    }
                    (Role::Changing, Some(by)) => Role::Counter(by),
                    (Role::Counter(by), Some(again)) if by == again => Role::Counter(by),
                    _ => Role::Carry,
                };
            }
        }
        for index in written {
            if !self.variables.contains(&index) {
                self.state.push(Operand::Tensor(tracer.read(tracer.variables[index].slot)?));
                self.variables.push(index);
                self.roles.push([Role::Changing; 2]);
            }
        }
        Ok(self.state != before.0 || self.roles != before.1)
    }

    /// Emits a loop of this many steps, which leaves the carries alone unless it `advances`. Returns the last
    /// state, and the stack of what `watch` gives for the state at each step.
    fn run(
        &self,
        tracer: &mut Tracer<'b>,
        steps: usize,
        watch: impl FnOnce(&mut Tracer<'b>, &[Operand<'b>]) -> Result<Option<Expr<'b>>>,
        advances: bool,
    ) -> Result<(Vec<Operand<'b>>, Vec<Expr<'b>>)> {
        let mut initial = self.state.clone();
        for (operand, [length, _]) in initial.iter_mut().zip(&self.roles) {
            match (operand, *length) {
                (Operand::List(list), Role::Counter(by @ 1..)) => *list = list.with_room(by as usize * steps)?,
                (Operand::List(_), Role::Carry) => bail!(Unimplemented, "a list's length depends on data"),
                _ => {}
            }
        }
        let mut open = Loop::open(tracer.builder, steps);
        let current = self.state_at(initial.clone(), open.index(), |initial| open.carry(initial));
        self.set_variables(tracer, &current);
        let watched = watch(tracer, &current)?;
        let mut next = if advances { self.step(tracer, &current)? } else { current };
        let carried =
            next.iter_mut().flat_map(cells).zip(self.roles.as_flattened()).filter(|(_, role)| **role == Role::Carry);
        let carried: Vec<_> = carried.filter_map(|(cell, _)| cell.copied()).collect();
        let (finals, stacks) = open.close(&carried, watched.as_slice())?;
        let mut finals = finals.into_iter();
        Ok((
            self.state_at(initial, tracer.builder.constant(steps as i32), |initial| finals.next().unwrap_or(initial)),
            stacks,
        ))
    }

    /// The number of steps, and whether it was found from data and so has to be checked.
    fn count_steps(&self, tracer: &mut Tracer<'b>) -> Result<(usize, bool)> {
        let (mut steps, mut is_guessed) = (16, false);
        while steps <= MAX_STEPS {
            let condition = |tracer: &mut Tracer<'b>, state: &[Operand<'b>]| {
                test(tracer, self.condition, self.arguments(state)).map(Some)
            };
            let goes_on = tracer.tentatively(|tracer| self.run(tracer, steps, condition, is_guessed))?.1[0];
            let goes_on = match goes_on.known()? {
                Some(known) => known,
                None if is_guessed => tracer.evaluate(goes_on)?,
                None if tracer.is_on_tape => {
                    is_guessed = true;
                    continue;
                }
                None => return Err(tracer.interrupt()),
            };
            match goes_on.values::<Bool>()?.iter().position(|holds| !holds.get()) {
                Some(count) => return Ok((count, is_guessed)),
                None => steps *= if is_guessed { 2 } else { 16 },
            }
        }
        Err(error!(ResourceExhausted, "a loop has more than {MAX_STEPS} steps"))
    }
}
