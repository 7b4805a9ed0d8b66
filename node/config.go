package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	minRotate  = 10 * time.Millisecond
	maxThreads = 1024
)

// DefaultLearn is the usual Config.Learn.
const DefaultLearn = time.Hour

// Config describes a peer. Only Dir is required. Addresses are multiaddrs or HOST:PORT.
type Config struct {
	// Dir is the data folder: one that `peernode publish` wrote, or a new one together with Invite.
	// With an invite to an attested stage it is left alone, and the peer works in memory.
	Dir string
	// Invite is a line from `peernode invite`. Giving it again at later starts is harmless.
	Invite string
	// Listen defaults to TCP and QUIC on every interface, or only on loopback if every given peer is there.
	// Port 0 means last time's port if it is free, and otherwise any.
	Listen []string
	// Announce adds addresses that the machine cannot see for itself, such as a forwarded port.
	Announce []string
	// Peers are where to find the network. One without /p2p/ID is taken to be the entry.
	Peers []string
	// Rotate is the time between a link's rotations. Zero means 30 seconds, stretched to stay within a budget.
	Rotate time.Duration
	// Threads for computing; zero means all cores.
	Threads int
	// Device is "cpu" (or empty), "gpu", or "auto" for a GPU if one can be used. A GPU needs the build tag llamacpp,
	// and the node then runs this program a second time, as a worker that never reaches main.
	Device string
	// GPULayers is how many of the stage's layers go on the GPU; zero means as many as fit.
	GPULayers int
	// Memory bounds the shard, ports and caches, in bytes. Zero allows the caches 2 GiB.
	Memory int64
	// Wire is "q8" to send states in 8 bits, for a slow uplink. The default is "f16", or f32 with f32 shards.
	Wire string
	// Draft, in an entry, is a small model with the same tokenizer that guesses tokens: a Hugging Face name or a folder.
	Draft string
	// NoSpeculation stops an entry from guessing. It pays holders for its wrong guesses too.
	NoSpeculation bool
	// Learn is the idle time in which an entry learns to guess tokens. It pays holders for 600,000 tokens an hour of it.
	// `peernode serve` gives it DefaultLearn. With zero, it only uses what it has learnt.
	Learn time.Duration
	// RPC is the URL of an Ethereum node, for a model that is paid for on a chain.
	RPC string
	// Payout is the Ethereum address to which earnings go. Empty keeps the last one.
	Payout string
	// Log defaults to none.
	Log *slog.Logger
	// Progress, unless nil, hears how many bytes of a download have arrived.
	Progress func(done, total int64)
	// Hooks are for simulations and tests.
	Hooks Hooks
}

func (c Config) checked() (Config, error) {
	switch {
	case c.Dir == "":
		return c, errors.New("no data folder is given; pass --dir")
	case c.Rotate != 0 && c.Rotate < minRotate:
		return c, fmt.Errorf("--rotate must be at least %s", minRotate)
	case c.Threads < 0 || c.Threads > maxThreads:
		return c, fmt.Errorf("--threads must be from 1 to %d, or 0 for all cores", maxThreads)
	case c.Learn < 0:
		return c, errors.New("--learn must be a time such as 1h, or 0 for none")
	case c.Draft != "" && c.NoSpeculation:
		return c, errors.New("--draft is for speculation; leave out --draft or --no-speculation")
	case c.Payout != "":
		payout, err := record.ParseAddress(c.Payout)
		if err != nil {
			return c, fmt.Errorf("--payout: %w", err)
		}
		c.Payout = payout.Hex()
	}
	c.Threads = cmp.Or(c.Threads, runtime.GOMAXPROCS(0))
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	_, listenErr := p2p.ParseAddrs(c.Listen)
	_, announceErr := p2p.ParseAddrs(c.Announce)
	_, peersErr := p2p.ParsePeers(c.Peers, "")
	return c, errors.Join(listenErr, announceErr, peersErr)
}
