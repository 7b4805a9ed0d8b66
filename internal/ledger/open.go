package ledger

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/ledger/book"
	"github.com/gimbal/gimbal/internal/ledger/chain"
	"github.com/gimbal/gimbal/internal/ledger/export"
	"github.com/gimbal/gimbal/internal/ledger/record"
	"github.com/gimbal/gimbal/internal/ledger/store"
	"github.com/gimbal/gimbal/internal/wire"
)

// Open starts a peer's ledger. ctx bounds only the start. Close it before the host.
func Open(ctx context.Context, c Config) (_ *Service, err error) {
	s := &Service{
		config: c.withDefaults(), wake: backoff.NewNudge(),
		payees: map[peer.ID]*payee{}, unsavedRecords: map[record.Key]bool{},
	}
	s.sessions = wire.NewLimiter(s.config.Sessions)
	if err := s.readGrant(); err != nil {
		return nil, err
	}
	network, err := export.Network(c.Manifest)
	if err != nil {
		return nil, err
	}
	key, err := store.Key(c.Dir)
	if err != nil {
		return nil, err
	}
	if s.store, err = store.Open(c.Dir, network.Model); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.closing = sync.OnceValue(s.close)
	if err := s.start(ctx, network, key); err != nil {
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

func (s *Service) start(ctx context.Context, network record.Network, key *ecdsa.PrivateKey) error {
	if err := s.connectChain(ctx, network.Domain, key); err != nil {
		return err
	}
	if err := s.load(network, key); err != nil {
		return err
	}
	if s.role != Client {
		if err := s.joinGossip(); err != nil {
			return err
		}
	}
	if err := errors.Join(s.announceRows(s.book.State()), s.save(), s.writeSnapshot(s.snapshot())); err != nil {
		return err
	}
	if s.role != Client {
		s.payCall().Serve(s.config.Host, s.guardPayers, s.handlePayment)
		s.catchUpCall().Serve(s.config.Host, s.guardMembers, s.handleCatchUp)
	}
	if s.role == Entry {
		s.tasks.Go(s.publishRecords)
	}
	if s.watcher != nil {
		s.tasks.Go(s.watchChannels)
	}
	s.tasks.Go(s.payAndSave)
	s.tasks.Go(s.keepUp)
	s.tasks.Go(s.keepSnapshot)
	return nil
}

func (s *Service) load(network record.Network, key *ecdsa.PrivateKey) error {
	saved, err := s.store.Load()
	if err != nil {
		return err
	}
	host, m := s.config.Host, s.config.Manifest
	if s.signer, err = record.NewSigner(network, host.Peerstore().PrivKey(host.ID()), key, cmp.Or(s.config.Payout, saved.Payout)); err != nil {
		return err
	}
	if s.config.Payout != (common.Address{}) {
		if err := s.store.Save(store.Rows{Payout: s.config.Payout}); err != nil {
			return err
		}
	}
	verifier := record.NewVerifier(network, export.EntryChecker(m))
	s.board = record.NewBoard(verifier)
	for _, r := range saved.Records {
		if _, err := s.board.Restore(r); err != nil {
			return err
		}
	}
	s.book = book.New(book.Config{
		Terms: s.config.Terms, TopPrice: s.price(s.payeeRole(), m.Config.Layers), Signer: s.signer, Verifier: verifier,
	}, saved.State)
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
		s.watcher = chain.NewWatcher(contract, key)
	}
	return err
}

// Close saves everything and stops. It sends nothing: call Flush first. It may be called twice.
func (s *Service) Close() error { return s.closing() }

func (s *Service) close() error {
	s.config.Host.RemoveStreamHandler(s.payCall().Protocol)
	s.config.Host.RemoveStreamHandler(s.catchUpCall().Protocol)
	s.cancel()
	s.tasks.Wait()
	s.hangUp()
	s.mu.Lock()
	s.book.Close()
	s.mu.Unlock()
	return errors.Join(s.save(), s.writeSnapshot(s.snapshot()), s.store.Close())
}

func (s *Service) hangUp() {
	if s.gossip != nil {
		s.config.Host.RemoveStreamHandler(s.protocol("gossip"))
	}
	if s.watcher != nil {
		s.watcher.Close()
	}
}

func (s *Service) warn(doing string, err error) {
	if err != nil && s.ctx.Err() == nil {
		s.config.Logger.Warn("ledger: "+doing, "error", err)
	}
}
