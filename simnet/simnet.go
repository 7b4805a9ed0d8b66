// Package simnet is the simnet command: its flags and its printing. The packages attack, faults, bench and training do the work.
package simnet

import (
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

// NewCommand returns the simnet command. The caller's own attacks join those of `simnet attack`.
func NewCommand(own ...attacker.Method) *cobra.Command {
	root := &cobra.Command{Use: "simnet", Short: "Run Gimbal swarms on one machine, to break them, attack them and time them"}
	root.AddCommand(newAttackCommand(own, newCheatCommand()))
	root.AddCommand(newFaultsCommand())
	root.AddCommand(newBenchCommand(), newTrainCommand(), newPeernodeCommand())
	root.AddCommand(newPaperCommand(), newReportCommand())
	return root
}
