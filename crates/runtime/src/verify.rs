//! Checks a program that has been read from a file, so that the machine never looks outside it.

use tensor::{Result, ensure};

use crate::{Action, Function, Instruction, Label, Operand, Program};

/// Far more than a function of the most ops needs.
const MAX_REGISTERS: usize = 1 << 23;

impl Program {
    /// `arguments` and `results` are how many a request has. What a kernel takes is for whoever binds it to check.
    pub fn verify(&self, arguments: usize, results: usize) -> Result<()> {
        ensure!(!self.functions.is_empty(), DataLoss, "the program has no function");
        let returned = |function: &Function| function.instructions.last().map(|last| last.operands.len());
        ensure!(
            self.functions[0].register_count >= arguments && returned(&self.functions[0]) == Some(results),
            DataLoss,
            "the program does not take {arguments} arguments and give {results} results"
        );
        for (number, function) in self.functions.iter().enumerate() {
            let Function { register_count, instructions, sources } = function;
            let ends = instructions.last().is_some_and(|last| matches!(last.action, Action::Return));
            ensure!(
                ends && sources.len() == instructions.len() && *register_count <= MAX_REGISTERS,
                DataLoss,
                "function {number} is malformed"
            );
            for (here, instruction) in instructions.iter().enumerate() {
                ensure!(
                    self.names_what_exists(function, instruction)
                        && self.suits_its_action(function, here, instruction),
                    DataLoss,
                    "instruction {here} of function {number} is malformed"
                );
            }
        }
        Ok(())
    }

    fn names_what_exists(
        &self,
        function: &Function,
        Instruction { operands, results, released, .. }: &Instruction,
    ) -> bool {
        let exists = |&register: &u32| (register as usize) < function.register_count;
        let is_there = |operand: &Operand| match operand {
            Operand::Constant(constant) => (*constant as usize) < self.constants.len(),
            Operand::Register(register) | Operand::LastUse(register) => exists(register),
        };
        operands.iter().all(is_there) && results.iter().chain(released).all(exists)
    }

    fn suits_its_action(&self, function: &Function, here: usize, instruction: &Instruction) -> bool {
        let (operands, results, code) =
            (instruction.operands.len(), instruction.results.len(), &function.instructions);
        // Only a move may go back, since only it asks whether the request should end.
        let is_ahead = |&label: &Label| (here + 1..code.len()).contains(&(label as usize));
        let takes = |callee: u32, count: usize| {
            self.functions.get(callee as usize).is_some_and(|callee| count <= callee.register_count)
        };
        match &instruction.action {
            Action::Kernel(spec) => spec.operand_types.len() == operands,
            Action::Move(label) => (*label as usize) < code.len() && operands == results,
            Action::Unless(label) => is_ahead(label) && operands == 1,
            Action::Switch(labels) => !labels.is_empty() && labels.iter().all(is_ahead) && operands == 1,
            Action::Try(label) => is_ahead(label),
            Action::Rows(slicing) => {
                let ends = || matches!(code[slicing.end as usize - 1].action, Action::EndRows);
                let is_sized = [slicing.fewest, slicing.most].iter().all(|rows| (1..1 << 48).contains(rows));
                is_ahead(&slicing.end)
                    && ends()
                    && is_sized
                    && (1..=operands).contains(&slicing.sliced)
                    && slicing.results.len() == results
            }
            Action::EndRows => true,
            Action::Return => code.last().is_some_and(|last| last.operands.len() == operands),
            Action::Call(callee) => takes(*callee, operands),
            Action::Async(callee) => takes(*callee, operands) && results == 1,
            Action::MakeFutures => results % 2 == 0,
            Action::Promise => (1..=2).contains(&operands),
            Action::Await => results <= operands,
            Action::Map(callee) => results < operands && takes(*callee, operands + results + 1),
        }
    }
}
