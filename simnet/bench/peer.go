package bench

import (
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/cli"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
)

const throughFlag = "through"

// PeerCommand is peernode, for the benchmark to run its peers with. Its serve has one more flag, which leaves a peer
// a single transport that dials everything through a proxy. So no connection between two peers can avoid the delay.
func PeerCommand() *cobra.Command {
	hooks := node.Hooks{IdleWait: 100 * time.Millisecond} // An entry that learns has no client to wait for.
	root := cli.NewCommandWithHooks(&hooks)
	serve, _, _ := root.Find([]string{"serve"}) // peernode has it.
	port, run := serve.Flags().Uint16(throughFlag, 0, "the `PORT` of the benchmark's proxy"), serve.RunE
	serve.RunE = func(cmd *cobra.Command, args []string) error {
		if *port != 0 {
			hooks.Transports = []libp2p.Option{proxy.Transport(*port)}
		}
		return run(cmd, args)
	}
	return root
}
