package roster

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Keys are free, so strangers get only so many of the places in a report.
const maxStrangers = 128

type challenge struct {
	Nonce []byte `json:"nonce"`
}

// A proof serves every challenge that was waiting, since a processor may sign only one report in a second or two.
type proof struct {
	attest.Evidence
	Nonces []byte `json:"nonces"` // one after another
}

var challengeCall = wire.Call[challenge, proof]{
	Protocol: wire.ID("attest"), MaxRequest: 1 << 10, MaxReply: 512 << 10,
	Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 10, Burst: 20}, MaxAtOnce: 256,
}

// Challenge has a peer prove, with a report that is made now, that its key is in a VM that the policy allows.
func Challenge(ctx context.Context, h host.Host, v attest.Verifier, prover peer.ID) error {
	nonce := attest.NewNonce()
	reply, err := challengeCall.Do(ctx, h, prover, challenge{Nonce: nonce})
	if err != nil {
		return fmt.Errorf("%w: %v", attest.ErrNoReport, err) //nolint:errorlint // The prover's refusal must not pass for ours.
	}
	return v.Judge(reply.Evidence, reply.Nonces, prover, nonce)
}

// A batch is the challenges that one report will answer.
type batch struct {
	proof
	err  error
	once sync.Once
}

type prover struct {
	sign    func(nonces []byte) (attest.Evidence, error)
	signing sync.Mutex

	mu      sync.Mutex
	waiting *batch
}

func (p *prover) answer(nonce []byte) (proof, error) {
	p.mu.Lock()
	b := p.waiting
	b.Nonces = append(b.Nonces, nonce...)
	p.mu.Unlock()
	b.once.Do(func() {
		p.signing.Lock()
		defer p.signing.Unlock()
		p.mu.Lock()
		p.waiting = &batch{}
		p.mu.Unlock()
		b.Evidence, b.err = p.sign(b.Nonces)
	})
	return b.proof, b.err
}

// ServeChallenges answers them. The host's key must have been drawn in this VM and never have left it.
func ServeChallenges(h host.Host, m *manifest.Manifest, machine attest.Machine, isMember func(peer.ID) bool, log *slog.Logger) {
	strangers := make(chan struct{}, maxStrangers)
	p := &prover{waiting: &batch{}, sign: func(nonces []byte) (attest.Evidence, error) {
		evidence, err := machine(attest.ReportData(m, h.ID(), nonces))
		if err != nil {
			log.Warn("cannot get an attestation report", "error", err)
			return evidence, wire.Refuse(wire.Unavailable, "this VM cannot get a report now")
		}
		return evidence, nil
	}}
	challengeCall.Serve(h, nil, func(_ context.Context, from peer.ID, request challenge) (proof, error) {
		if len(request.Nonce) != attest.NonceBytes {
			return proof{}, wire.Refuse(wire.Invalid, "a nonce has %d bytes", attest.NonceBytes)
		}
		if !isMember(from) {
			select {
			case strangers <- struct{}{}:
				defer func() { <-strangers }()
			default:
				return proof{}, wire.RefuseBusy(time.Second, "this VM is already answering %d strangers", maxStrangers)
			}
		}
		return p.answer(request.Nonce)
	})
}
