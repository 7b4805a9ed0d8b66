// Command simnet runs Gimbal swarms on one machine, to break them, attack them and time them.
package main

import (
	"os"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/simnet"
)

func main() { os.Exit(console.Main(simnet.NewCommand())) }
