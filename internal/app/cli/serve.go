package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"strconv"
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

const rotateUsage = "the time between a link's rotations (default 30s, stretched for a wide model or many links), and in an entry between a blind stage's refreshes (default 10m, stretched for large shares)"

func newServeCommand(hooks *node.Hooks) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Hold one stage of a model, or of each of several",
		Long: "Run it with --join in a new folder, in a founder's folder, or in publish's --out to run every founder there.\n" +
			"An invite for another model adds a stage of that one, as does another --dir. All share --threads and --memory.\n" +
			"The folder remembers the flags that say how the peer runs, such as --listen, --threads and --memory.\nCtrl-C lets sessions finish and leaves in order; a second one stops at once.",
	}
	var config node.Config
	flags := cmd.Flags()
	dirs := dirsFlag(cmd, peerDir())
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
	flags.DurationVar(&config.Learn, "learn", node.DefaultLearn, "on an entry, the most idle time in which to learn to guess tokens, or 0 for none; it pays holders for up to 600,000 tokens an hour of it")
	drain := flags.Duration("drain", time.Minute, "how long Ctrl-C waits for sessions, which otherwise go on elsewhere")
	flags.StringVar(&config.RPC, "rpc", "", "the `URL` of an Ethereum node, if the model is paid for on a chain")
	flags.StringVar(&config.Payout, "payout", "", "the Ethereum `ADDRESS` to which earnings go")
	forget := flags.Bool("forget", false, "drop the flags that the folder remembers from earlier starts")
	listen := httpFlags(cmd, "", "serve this peer's web page, /metrics and /healthz on this `ADDRESS`, such as 127.0.0.1:8080")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if config.Invite, err = invite(args); err != nil {
			return err
		}
		config.Dir = (*dirs)[0]
		remembered, err := recall(flags, folder.Dir(config.Dir), *forget)
		if err != nil {
			return err
		}
		if config.Memory, err = parseMemory(*memory); err != nil {
			return remembered.explain(err)
		}
		config.Device, config.Hooks = device.Word, *hooks
		config.Log = newLogger(cmd, slog.LevelInfo)
		server, err := listen()
		if err != nil {
			return err
		}
		return serve(cmd.Context(), config, *dirs, remembered, *drain, server, console.NewMeter(cmd.ErrOrStderr()))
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

func serve(ctx context.Context, config node.Config, dirs []string, remembered *settings, drain time.Duration, server *httpserver.Server, meter *console.Meter) error {
	var page peerPage
	if server != nil {
		defer page.serve(server, config.Log)()
	}
	if len(remembered.recalled) > 0 {
		config.Log.Info("using the flags that this folder remembers", "flags", strings.Join(remembered.recalled, " "))
	}
	started, err := startHostings(ctx, config, dirs, meter)
	if err != nil {
		return remembered.explain(err)
	}
	peers := slices.Concat(started...)
	if len(peers) > 1 && config.Threads > 0 { // Each may use all of them, since a lone session is at one stage at a time.
		runtime.GOMAXPROCS(min(config.Threads, runtime.GOMAXPROCS(0)))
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
	failures := make([]error, len(started))
	var running sync.WaitGroup
	for i, own := range started {
		running.Go(func() { failures[i] = runPeers(ctx, own, drain, len(peers) > 1) })
	}
	running.Wait()
	return errors.Join(failures...)
}

// A servedPeer is one of the peers of a `serve` process.
type servedPeer struct {
	*node.Node
	dir string
	log *slog.Logger
}

// startHostings goes on without a publication that cannot start, as when its publisher has revoked this peer, if another can.
// It does not if that one is being joined, or runs in another process.
func startHostings(ctx context.Context, config node.Config, dirs []string, meter *console.Meter) (started [][]servedPeer, _ error) {
	hostings, err := planHostings(ctx, config, dirs)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, h := range hostings {
		peers, err := startPeers(ctx, h, meter)
		switch {
		case err == nil:
			started = append(started, peers)
		case len(hostings) == 1, h[0].Invite != "", errors.Is(err, folder.ErrInUse), ctx.Err() != nil, !folder.Dir(h[0].Dir).Has(folder.Manifest):
			return nil, errors.Join(err, closePeers(slices.Concat(started...)))
		default:
			h[0].Log.Error("this peer cannot start", "error", err)
			failures = append(failures, err)
		}
	}
	if len(started) == 0 {
		return nil, errors.Join(failures...)
	}
	return started, nil
}

// showDownloads names the download only as it begins, since a joiner's folder does not say before then what it holds.
func showDownloads(c node.Config, meter *console.Meter) func(done, total int64) {
	step := sync.OnceValue(func() string {
		if self, err := folder.Dir(c.Dir).Membership(); err == nil && !self.Manifest.InRing(self.Stage) {
			return "downloading the share"
		} else if c.Draft != "" {
			return "downloading"
		}
		return "downloading the shard"
	})
	return func(done, total int64) { meter.Bytes(step(), done, total) }
}

func closePeers(peers []servedPeer) (err error) {
	for _, peer := range peers {
		err = errors.Join(err, peer.Close())
	}
	return err
}

// startPeers starts all of a publication's, or none.
func startPeers(ctx context.Context, configs hosting, meter *console.Meter) (peers []servedPeer, _ error) {
	for i, c := range configs {
		if i > 0 {
			c.Peers = append(slices.Clone(c.Peers), peers[0].Status().Addrs...)
		}
		c.Progress = showDownloads(c, meter)
		peer, err := node.Start(ctx, c)
		if err != nil {
			return nil, errors.Join(err, closePeers(peers))
		}
		peers = append(peers, servedPeer{peer, c.Dir, c.Log})
		status := peer.Status()
		c.Log.Info("started", "model", status.Model, "stage", cmp.Or(status.Seat, strconv.Itoa(status.Stage)), "peer", status.Peer)
		for _, addr := range status.Addrs {
			c.Log.Info("listening", "address", addr)
		}
	}
	return peers, nil
}

// runPeers returns when all of a publication's have ended. One that leaves or fails does not stop the others.
func runPeers(ctx context.Context, peers []servedPeer, drain time.Duration, hasCompany bool) error {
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
				if err := peer.Err(); err != nil && hasCompany {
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
