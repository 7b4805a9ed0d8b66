// Command simnet runs Gimbal swarms on one machine, to break them, attack them and time them.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
)

func main() {
	root := &cobra.Command{Use: "simnet", Short: "Run Gimbal swarms on one machine, to break them, attack them and time them"}
	root.AddCommand(newAttackCommand(newCheatCommand()))
	root.AddCommand(newFaultsCommand())
	root.AddCommand(newBenchCommand(), newPeernodeCommand())
	root.AddCommand(newPaperCommand(), newReportCommand())
	os.Exit(console.Main(root))
}
