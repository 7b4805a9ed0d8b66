package training

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/bench/proxy"
	"github.com/gimbal/gimbal/simnet/faults/simquic"
)

// A ring is the peers of one run.
type ring struct {
	Options
	out   string
	swarm *swarm.Swarm
	meter *simquic.Meter
	// through, unless nil, carries every connection.
	through *proxy.Proxy
	log     runLog

	mu sync.Mutex
	// peers has the dead too.
	peers []*swarm.Peer
	// ports has the proxy's port for each peer, and drawn each founder's first weights, by name.
	ports map[string]uint16
	drawn map[string][]float32
	// failure is the first that Prepare met.
	failure error
}

func newRing(o Options, out string) *ring {
	return &ring{Options: o, out: out, meter: simquic.NewMeter(), ports: map[string]uint16{}, drawn: map[string][]float32{}}
}

// run starts the peers, and stops them after the task.
func (r *ring) run(ctx context.Context, rotate time.Duration, task func() error) (err error) {
	r.Progress("starting the peers", 0, 0)
	r.swarm, err = swarm.Start(ctx, swarm.Options{
		Publish:  publish.Options{Model: r.Model, Out: r.out, Untrained: true, Stages: r.Stages, Quant: model.Quant(r.Quant), Progress: r.Progress},
		Replicas: r.Holders, Peer: node.Config{Threads: r.Threads, Rotate: rotate}, Prepare: r.prepare,
	})
	if err != nil {
		return errors.Join(r.failure, err)
	}
	for _, p := range r.swarm.Peers() {
		err = errors.Join(err, r.add(p))
	}
	if err == nil {
		err = task()
	}
	return errors.Join(err, r.swarm.Close())
}

func (r *ring) prepare(name string, config *node.Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	transport := libp2p.Transport(tcp.NewTCPTransport)
	if r.through != nil {
		port, err := r.through.Listen(0)
		r.ports[name], r.failure, transport = port, errors.Join(r.failure, err), proxy.Transport(port)
	}
	config.Hooks.Transports = []libp2p.Option{transport, libp2p.BandwidthReporter(r.meter)}
	if r.cheats(name) {
		config.Hooks.Rounds.AlterChange = cheats[r.Cheat]
	}
	if r.comparesCurves() {
		config.Hooks.Rounds.Draw = func(values []float32) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.drawn[name] = slices.Clone(values)
		}
	}
}

// add notes a peer that has started, and limits its line.
func (r *ring) add(p *swarm.Peer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.peers = append(r.peers, p); r.through == nil || r.Megabits == 0 {
		return nil
	}
	ports := []uint16{r.ports[p.Name]}
	for _, addr := range p.Status().Addrs {
		port, err := tcpPort(addr)
		if err != nil {
			return fmt.Errorf("the address of %s: %w", p.Name, err)
		}
		ports = append(ports, port)
	}
	r.through.Limit(1e6*r.Megabits, ports...)
	return nil
}

func tcpPort(addr string) (uint16, error) {
	parsed, err := ma.NewMultiaddr(addr)
	if err != nil {
		return 0, err
	}
	value, err := parsed.ValueForProtocol(ma.P_TCP)
	if err != nil {
		return 0, err
	}
	port, err := strconv.ParseUint(value, 10, 16)
	return uint16(port), err
}

// sent returns the bytes that peers have sent since it was last called.
func (r *ring) sent() (bytes int64) {
	for _, counted := range r.meter.Take() {
		bytes += counted
	}
	return bytes / 2 // The receiver counts them too.
}

func (r *ring) trainSlowed(ctx context.Context) (Run, error) {
	r.through, r.Python = proxy.New(r.Delay), ""
	defer r.through.Close()
	return r.train(ctx)
}
