"""The former name of `program.Program`."""

from evoshard.agents.program import Program

Installed = Program
