// Package simnet is the simnet command: its flags and its printing. The packages attack, faults and bench do the work.
package simnet

import "github.com/spf13/cobra"

// NewCommand returns the simnet command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{Use: "simnet", Short: "Run Gimbal swarms on one machine, to break them, attack them and time them"}
	root.AddCommand(newAttackCommand(newCheatCommand()))
	root.AddCommand(newFaultsCommand())
	root.AddCommand(newBenchCommand(), newPeernodeCommand())
	root.AddCommand(newPaperCommand(), newReportCommand())
	return root
}
