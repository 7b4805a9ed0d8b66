package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

const rotateUsage = "the time between a link's rotations (default 30s, stretched for a wide model or many links)"

func newServeCommand(hooks *node.Hooks) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Hold one stage of a model",
		Long: "Run it with --join in a new folder, in a founder's folder, or in publish's --out to run every founder there.\n" +
			"The folder remembers the flags that say how the peer runs, such as --listen, --threads and --memory.\nCtrl-C lets sessions finish and leaves in order; a second one stops at once.",
	}
	var config node.Config
	flags := cmd.Flags()
	dirFlag(cmd, &config.Dir, peerDir())
	invite := joinFlag(cmd)
	peerFlag(cmd, &config.Peers, "the `ADDRESS` of the entry, or of any peer if it ends in /p2p/ID")
	flags.StringSliceVar(&config.Listen, "listen", nil, "the `ADDRESS` to listen on (default: TCP and QUIC on every interface, on last time's ports)")
	flags.StringSliceVar(&config.Announce, "announce", nil, "a public `ADDRESS` that this machine cannot see for itself, such as a forwarded port")
	flags.DurationVar(&config.Rotate, "rotate", 0, rotateUsage)
	flags.IntVar(&config.Threads, "threads", 0, "threads for computing (default: all cores)")
	device := &console.Choice{Word: "auto", Among: []string{"auto", "cpu", "gpu"}}
	flags.Var(device, "device", "the `DEVICE` to compute on: cpu, gpu, or auto for a GPU if one can be used")
	flags.IntVar(&config.GPULayers, "gpu-layers", 0, "how many of the stage's layers go on the GPU (default: as many as fit)")
	memory := flags.String("memory", "", "the most memory to use, a `SIZE` such as 4GB (default: the shard and up to 2 GiB of cache)")
	flags.StringVar(&config.Wire, "wire", "", "send states in this `FORMAT`: f16, or q8 for a slow uplink (default f16, and f32 with f32 shards)")
	flags.StringVar(&config.Draft, "draft", "", "on an entry, a small `MODEL` with the same tokenizer, to guess tokens")
	flags.BoolVar(&config.NoSpeculation, "no-speculation", false, "on an entry, guess no tokens, since it pays holders for wrong guesses too")
	drain := flags.Duration("drain", time.Minute, "how long Ctrl-C waits for sessions, which otherwise go on elsewhere")
	flags.StringVar(&config.RPC, "rpc", "", "the `URL` of an Ethereum node, if the model is paid for on a chain")
	flags.StringVar(&config.Payout, "payout", "", "the Ethereum `ADDRESS` to which earnings go")
	forget := flags.Bool("forget", false, "drop the flags that the folder remembers from earlier starts")
	listen := httpFlags(cmd, "", "serve this peer's web page, /metrics and /healthz on this `ADDRESS`, such as 127.0.0.1:8080")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if config.Invite, err = invite(args); err != nil {
			return err
		}
		remembered, err := recall(flags, folder.Dir(config.Dir), *forget)
		if err != nil {
			return err
		}
		if config.Memory, err = parseMemory(*memory); err != nil {
			return remembered.explain(err)
		}
		config.Device, config.Hooks = device.Word, *hooks
		meter := console.NewMeter(cmd.ErrOrStderr())
		step := "downloading the shard"
		if config.Draft != "" {
			step = "downloading"
		}
		config.Progress = func(done, total int64) { meter.Bytes(step, done, total) }
		config.Log = newLogger(cmd, slog.LevelInfo)
		server, err := listen()
		if err != nil {
			return err
		}
		return serve(cmd.Context(), config, remembered, *drain, server)
	}
	return cmd
}

func parseMemory(size string) (int64, error) {
	if size == "" {
		return 0, nil
	}
	bytes, err := humanize.ParseBytes(size)
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return 0, fmt.Errorf("--memory %q is not a size; write it like 4GB or 512MiB", size)
	}
	return int64(bytes), nil
}

func serve(ctx context.Context, config node.Config, remembered *settings, drain time.Duration, server *httpserver.Server) error {
	var page peerPage
	if server != nil {
		defer page.serve(server, config.Log)()
	}
	if len(remembered.recalled) > 0 {
		config.Log.Info("using the flags that this folder remembers", "flags", strings.Join(remembered.recalled, " "))
	}
	peers, err := startPeers(ctx, config)
	if err != nil {
		return remembered.explain(err)
	}
	if folder.Dir(peers[0].dir).Has(folder.Grant) { // An attested peer leaves --dir alone.
		if err := remembered.save(); err != nil {
			config.Log.Warn("the flags cannot be remembered; give them again at the next start", "error", err)
		}
	}
	if server != nil {
		page.show(peers)
		config.Log.Info("showing this peer's page", "url", server.URL())
	}
	return runPeers(ctx, peers, drain)
}

// A servedPeer is one of the peers of a `serve` process.
type servedPeer struct {
	*node.Node
	dir string
	log *slog.Logger
}

// startPeers starts all the peers in config.Dir, or none.
func startPeers(ctx context.Context, config node.Config) (peers []servedPeer, err error) {
	configs, err := peerConfigs(config)
	if err != nil {
		return nil, err
	}
	for i, c := range configs {
		if i > 0 {
			c.Peers = append(slices.Clone(c.Peers), peers[0].Status().Addrs...)
		}
		peer, err := node.Start(ctx, c)
		if err != nil {
			for _, started := range peers {
				err = errors.Join(err, started.Close())
			}
			return nil, err
		}
		peers = append(peers, servedPeer{peer, c.Dir, c.Log})
		status := peer.Status()
		c.Log.Info("started", "model", status.Model, "stage", status.Stage, "peer", status.Peer)
		for _, addr := range status.Addrs {
			c.Log.Info("listening", "address", addr)
		}
	}
	if len(peers) > 1 && config.Threads > 0 { // Each may use all of them, since a lone session is at one stage at a time.
		runtime.GOMAXPROCS(min(config.Threads, runtime.GOMAXPROCS(0)))
	}
	return peers, nil
}

// runPeers returns when every peer has ended. One that leaves or fails does not stop the others.
func runPeers(ctx context.Context, peers []servedPeer, drain time.Duration) error {
	failures := make([]error, len(peers))
	var running sync.WaitGroup
	// An entry's sessions need the other stages until they end, so the first peer drains alone.
	firstDrained := make(chan struct{})
	draining, stopDraining := context.WithCancel(context.WithoutCancel(ctx))
	defer stopDraining()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drain, stopDraining) })()
	for i, peer := range peers {
		running.Go(func() {
			select {
			case <-peer.Done():
				if err := peer.Err(); err != nil && len(peers) > 1 {
					peer.log.Error("this peer has stopped", "error", err)
				}
			case <-ctx.Done():
				if i > 0 {
					<-firstDrained
				}
				peer.log.Info("finishing sessions before leaving; press Ctrl-C again to stop at once", "sessions", peer.Status().Sessions)
				peer.Drain(draining)
			}
			if i == 0 {
				close(firstDrained)
			}
			failures[i] = errors.Join(peer.Err(), peer.Close())
		})
	}
	running.Wait()
	return errors.Join(failures...)
}
