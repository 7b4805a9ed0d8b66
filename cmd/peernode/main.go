// Command peernode publishes, serves and queries a model on a Gimbal network.
package main

import (
	"os"

	"github.com/gimbal/gimbal/internal/app/cli"
	"github.com/gimbal/gimbal/internal/app/console"
)

func main() { os.Exit(console.Main(cli.NewCommand())) }
