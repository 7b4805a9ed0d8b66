package ledger

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/backup"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

// Open starts a peer's ledger. ctx bounds only the start. Close it before the host.
func Open(ctx context.Context, c Config) (_ *Service, err error) {
	s := &Service{config: c.withDefaults(), wake: backoff.NewNudge(), payees: map[peer.ID]*payee{}}
	s.Tariff = s.At(c.Manifest.Prices)
	s.snapshots = &snapshots{path: store.SnapshotPath(c.Dir), take: s.snapshot}
	s.sessions = wire.NewLimiter(s.config.Sessions)
	if err := s.readGrant(); err != nil {
		return nil, err
	}
	network, err := networkOf(c.Manifest)
	if err != nil {
		return nil, err
	}
	key, err := store.Key(c.Dir)
	if err != nil {
		return nil, err
	}
	snapshot, _ := readSnapshotFile(c.Dir) // It is written afresh below.
	var saved store.Rows
	if s.store, saved, err = store.Open(c.Dir, network.Model, snapshot.rows()); err != nil {
		return nil, err
	}
	if s.store.Rebuilt != nil {
		s.tellRebuilt(s.store.Rebuilt)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.closing = sync.OnceValue(s.close)
	if err := s.start(ctx, network, key, saved); err != nil {
		s.cancel()
		s.hangUp()
		return nil, errors.Join(err, s.store.Close())
	}
	return s, nil
}

func (s *Service) readGrant() error {
	member, err := s.config.Grant.Verify(s.config.Manifest)
	if err != nil {
		return fmt.Errorf("opening the ledger: %w", err)
	}
	if s.role = RoleOf(member); s.role != Entry {
		return nil
	}
	if s.proof, err = json.Marshal(s.config.Grant); err == nil && len(s.proof) > record.MaxProof {
		return fmt.Errorf("this entry's grant is over %d bytes; ask for an invite with a shorter operator name", record.MaxProof)
	}
	return err
}

func (s *Service) start(ctx context.Context, network record.Network, key *ecdsa.PrivateKey, saved store.Rows) error {
	if err := s.connectChain(ctx, network.Domain, key); err != nil {
		return err
	}
	if err := s.load(network, key, saved); err != nil {
		return err
	}
	if s.role != Client {
		if err := s.public.joinGossip(s.ctx, network.Model); err != nil {
			return err
		}
	}
	if err := errors.Join(s.announceRows(s.book.State()), s.save(), s.snapshots.writeNow()); err != nil {
		return err
	}
	if s.role == Holder {
		s.serveBackups(backup.OpenStore(store.BackupsPath(s.config.Dir), time.Now()))
	}
	if s.role != Client {
		payCall.Serve(s.config.Host, s.guardPayers, s.handlePayment)
		catchUpCall.Serve(s.config.Host, s.public.guardMembers, s.public.handleCatchUp)
	}
	if s.role == Entry {
		s.tasks.Go(func() { s.public.publish(s.ctx) })
	}
	if s.watcher != nil {
		s.tasks.Go(s.watchChannels)
	}
	s.tasks.Go(s.payAndSave)
	s.tasks.Go(func() { s.public.keepUp(s.ctx) })
	s.tasks.Go(func() { s.snapshots.keep(s.ctx, s.config.Logger) })
	return nil
}

func (s *Service) load(network record.Network, key *ecdsa.PrivateKey, saved store.Rows) (err error) {
	host, m := s.config.Host, s.config.Manifest
	s.payout = cmp.Or(s.config.Payout, store.SparePayout(s.config.Dir), saved.Payout)
	if s.signer, err = record.NewSigner(network, host.Peerstore().PrivKey(host.ID()), key, s.payout); err != nil {
		return err
	}
	if s.payout != saved.Payout {
		if err := s.store.Save(store.Rows{Payout: s.payout}); err != nil {
			return err
		}
	}
	if err := store.KeepKey(s.config.Dir, key, s.payout); err != nil {
		return err
	}
	verifier := record.NewVerifier(network, entryChecker(m))
	if s.public, err = newPublicRecord(s.config, verifier, saved.Records, s.snapshots.markStale, s.recallRecord); err != nil {
		return err
	}
	s.book = book.New(book.Config{
		Terms: s.config.Terms, TopPrice: s.price(s.payeeRole(), m.Config.Layers), Signer: s.signer, Verifier: verifier,
		Earnings: s.public.board.Earnings, Revoked: s.config.Revoked,
	}, saved.State)
	if s.store.Rebuilt != nil {
		for _, r := range s.public.board.Records() {
			s.recallRecord(r)
		}
	}
	return nil
}

func (s *Service) connectChain(ctx context.Context, domain record.Domain, key *ecdsa.PrivateKey) error {
	if s.role == Client || domain == (record.Domain{}) {
		return nil
	}
	if s.config.RPC == "" {
		return fmt.Errorf("this model is paid for on chain %d; pass --rpc with the URL of a node of that chain", domain.ChainID)
	}
	contract, err := chain.Open(ctx, s.config.RPC, domain)
	if err == nil {
		s.watcher = chain.NewWatcher(contract, key, time.Now)
	}
	return err
}

// Close saves everything and stops. It sends nothing: call Flush first. It may be called twice.
func (s *Service) Close() error { return s.closing() }

func (s *Service) close() error {
	for _, id := range []protocol.ID{payCall.Protocol, catchUpCall.Protocol, listCall.Protocol, readCall.Protocol, writeCall.Protocol} {
		s.config.Host.RemoveStreamHandler(id)
	}
	s.cancel()
	s.tasks.Wait()
	s.hangUp()
	_ = s.save() // The next one repeats what fails.
	s.mu.Lock()
	s.book.Close()
	s.mu.Unlock()
	return errors.Join(s.save(), s.snapshots.writeNow(), s.store.Close())
}

func (s *Service) hangUp() {
	if s.public != nil && s.public.gossip != nil {
		s.config.Host.RemoveStreamHandler(gossipProtocol)
	}
	if s.watcher != nil {
		s.watcher.Close()
	}
}

func (s *Service) warn(doing string, err error) { warn(s.ctx, s.config.Logger, doing, err) }

// warn is silent once ctx has ended, since stopping makes work fail.
func warn(ctx context.Context, log *slog.Logger, doing string, err error) {
	if err != nil && ctx.Err() == nil {
		log.Warn("ledger: "+doing, "error", err)
	}
}
