package attest

import (
	"context"
	"crypto/rand"
	"crypto/sha512"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	nonceBytes = 32
	// Keys are free, so strangers get only so many of the places in a report.
	maxStrangers = 128
)

// ErrNoReport says that a peer gave no report at all, which may pass.
var ErrNoReport = errors.New("it gives no report")

type challenge struct {
	Nonce []byte `json:"nonce"`
}

// An answer serves every challenge that was waiting, since a processor may sign only one report in a second or two.
type answer struct {
	Evidence
	Nonces []byte `json:"nonces"` // one after another
}

var challengeCall = wire.Call[challenge, answer]{
	Protocol: "/gimbal/attest/1", MaxRequest: 1 << 10, MaxReply: 512 << 10,
	Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 10, Burst: 20}, MaxAtOnce: 256,
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	_, _ = rand.Read(nonce) // It never fails.
	return nonce
}

// reportData binds a report to a model, a key and some challenges. A CID and a peer ID each begin with their length.
func reportData(m *manifest.Manifest, prover peer.ID, nonces []byte) [64]byte {
	return sha512.Sum512(slices.Concat([]byte(challengeCall.Protocol+"\x00"), m.CID.Bytes(), []byte(prover), nonces))
}

// A Verifier judges reports by a model's policy.
type Verifier struct {
	Manifest *manifest.Manifest
	// Roots is nil, for the vendors' own, except in tests.
	Roots *Roots
}

// Challenge has a peer prove, with a report that is made now, that its key is in a VM that the policy allows.
func (v Verifier) Challenge(ctx context.Context, h host.Host, prover peer.ID) error {
	nonce := newNonce()
	reply, err := challengeCall.Do(ctx, h, prover, challenge{Nonce: nonce})
	if err != nil {
		return fmt.Errorf("%w: %v", ErrNoReport, err) //nolint:errorlint // The prover's refusal must not pass for ours.
	}
	return v.judge(reply, prover, nonce)
}

// Try tells a VM what others will make of its reports.
func (v Verifier) Try(machine Machine, self peer.ID) error {
	nonce := newNonce()
	evidence, err := machine(reportData(v.Manifest, self, nonce))
	if err != nil {
		return err
	}
	return v.judge(answer{evidence, nonce}, self, nonce)
}

func (v Verifier) judge(reply answer, prover peer.ID, nonce []byte) error {
	for covered := range slices.Chunk(reply.Nonces, nonceBytes) {
		if slices.Equal(covered, nonce) {
			return reply.verify(v.Manifest.Attestation, v.Roots, reportData(v.Manifest, prover, reply.Nonces), time.Now())
		}
	}
	return errBinding
}

// A batch is the challenges that one report will answer.
type batch struct {
	answer
	err  error
	once sync.Once
}

type prover struct {
	sign    func(nonces []byte) (Evidence, error)
	signing sync.Mutex

	mu      sync.Mutex
	waiting *batch
}

func (p *prover) answer(nonce []byte) (answer, error) {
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
	return b.answer, b.err
}

// Serve answers challenges. The host's key must have been drawn in this VM and never have left it.
func Serve(h host.Host, m *manifest.Manifest, machine Machine, isMember func(peer.ID) bool, log *slog.Logger) {
	strangers := make(chan struct{}, maxStrangers)
	p := &prover{waiting: &batch{}, sign: func(nonces []byte) (Evidence, error) {
		evidence, err := machine(reportData(m, h.ID(), nonces))
		if err != nil {
			log.Warn("cannot get an attestation report", "error", err)
			return evidence, wire.Refuse(wire.Unavailable, "this VM cannot get a report now")
		}
		return evidence, nil
	}}
	challengeCall.Serve(h, nil, func(_ context.Context, from peer.ID, request challenge) (answer, error) {
		if len(request.Nonce) != nonceBytes {
			return answer{}, wire.Refuse(wire.Invalid, "a nonce has %d bytes", nonceBytes)
		}
		if !isMember(from) {
			select {
			case strangers <- struct{}{}:
				defer func() { <-strangers }()
			default:
				return answer{}, wire.RefuseBusy(time.Second, "this VM is already answering %d strangers", maxStrangers)
			}
		}
		return p.answer(request.Nonce)
	})
}
