package cli

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

const confirming = "Waiting for the chain to confirm it, which can take a quarter of an hour."

func newLedgerDeployCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy --rpc URL --key FILE",
		Short: "Deploy the settlement contract, and print the flags for `publish`",
		Args:  cobra.NoArgs,
	}
	rpc := chainRPCFlag(cmd)
	keyFile := cmd.Flags().String("key", "", "`FILE` with the private key that pays for gas; it gets no power over the contract")
	unit := cmd.Flags().Uint64("unit", 1_000_000, "the value of one credit, in `WEI`")
	delay := cmd.Flags().Duration("delay", 72*time.Hour, "how long a withdrawal takes: longer than a payee may be offline")
	_ = cmd.MarkFlagRequired("key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		key, err := readWalletKey(*keyFile)
		if err != nil {
			return err
		}
		flags := func(d record.Domain) string { return fmt.Sprintf("--chain-id %d --contract %s", d.ChainID, d.Contract) }
		domain, err := chain.Deploy(cmd.Context(), *rpc, key, *unit, *delay, func(d record.Domain) {
			console.Printf(cmd.ErrOrStderr(), "Deployed as %s. %s\n", flags(d), confirming)
		})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), flags(domain))
		return err
	}
	return cmd
}

func newLedgerDepositCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deposit --rpc URL --credits N [--key FILE]",
		Short: "Lock credits for a payee: a client's entry, or an entry's holder",
		Args:  cobra.NoArgs,
	}
	choosePayees := payeeFlags(cmd)
	credits := cmd.Flags().Uint64("credits", 0, "how many credits to lock for each payee")
	keyFile := cmd.Flags().String("key", "", "`FILE` with the private key that pays (default: the ledger key)")
	return withSettlement(cmd, func(s *ledger.Settlement) (err error) {
		if *credits == 0 {
			return errors.New("pass --credits with a number above zero")
		}
		var funder *ecdsa.PrivateKey
		if *keyFile != "" {
			if funder, err = readWalletKey(*keyFile); err != nil {
				return err
			}
		}
		payees, err := choosePayees(s)
		if err != nil {
			return err
		}
		var deposits []common.Hash
		failure := forEachChannel(cmd, payees, func(payee peer.ID) (string, error) {
			deposit, err := s.Deposit(cmd.Context(), funder, payee, *credits)
			if err == nil {
				deposits = append(deposits, deposit)
			}
			return fmt.Sprintf("locked %d credits", *credits), err
		})
		if len(deposits) > 0 {
			console.Printf(cmd.ErrOrStderr(), "%s The credit counts from then, even if you stop this command.\n", confirming)
		}
		for _, deposit := range deposits {
			if err := s.Confirm(cmd.Context(), deposit); err != nil {
				return errors.Join(failure, err)
			}
		}
		return failure
	})
}

func newLedgerRedeemCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redeem --rpc URL",
		Short: "Send what your receipts are worth to your payout address",
		Args:  cobra.NoArgs,
	}
	named := cmd.Flags().StringSlice("payer", nil, "redeem only from this `PEER` (default: every payer)")
	return withSettlement(cmd, func(s *ledger.Settlement) error {
		payers, err := decodeLedgerPeers("--payer", *named)
		if err != nil {
			return err
		}
		if len(payers) == 0 {
			payers = s.Payers()
		}
		if len(payers) == 0 {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "No receipts yet.")
			return err
		}
		return forEachChannel(cmd, payers, func(payer peer.ID) (string, error) {
			paid, payout, err := s.Redeem(cmd.Context(), payer)
			if paid == 0 {
				return "nothing to redeem", err
			}
			return fmt.Sprintf("sent %d credits to %s", paid, payout), err
		})
	})
}

func newLedgerWithdrawCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "withdraw --rpc URL --to ADDRESS",
		Short: "Take back a deposit: run it once to start the delay, and again after it",
		Args:  cobra.NoArgs,
	}
	choosePayees := payeeFlags(cmd)
	address := cmd.Flags().String("to", "", "the `ADDRESS` that gets what is left")
	_ = cmd.MarkFlagRequired("to")
	return withSettlement(cmd, func(s *ledger.Settlement) error {
		to, err := record.ParseAddress(*address)
		if err != nil {
			return fmt.Errorf("--to: %w", err)
		}
		payees, err := choosePayees(s)
		if err != nil {
			return err
		}
		return forEachChannel(cmd, payees, func(payee peer.ID) (string, error) {
			w, err := s.Withdraw(cmd.Context(), payee, to)
			switch {
			case !w.LockedUntil.IsZero():
				return fmt.Sprintf("withdrawing up to %d credits; run this again after %s", w.Credits, w.LockedUntil.Format(time.RFC3339)), err
			case w.Credits == 0:
				return "nothing left to withdraw", err
			}
			return fmt.Sprintf("sent %d credits to %s", w.Credits, to), err
		})
	})
}

func chainRPCFlag(cmd *cobra.Command) *string {
	rpc := cmd.Flags().String("rpc", "", "the `URL` of a node of the chain")
	_ = cmd.MarkFlagRequired("rpc")
	return rpc
}

func withSettlement(cmd *cobra.Command, run func(*ledger.Settlement) error) *cobra.Command {
	dir, rpc := ledgerDirFlag(cmd), chainRPCFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := ledger.OpenSettlement(cmd.Context(), *dir, *rpc)
		if err != nil {
			return err
		}
		defer s.Close()
		return run(s)
	}
	return cmd
}

// payeeFlags adds --payee and --all. Neither is needed where there is only one payee.
func payeeFlags(cmd *cobra.Command) func(*ledger.Settlement) ([]peer.ID, error) {
	named := cmd.Flags().StringSlice("payee", nil, "the payee's `PEER` ID (may be repeated)")
	all := cmd.Flags().Bool("all", false, "every payee that this peer has met")
	cmd.MarkFlagsMutuallyExclusive("payee", "all")
	return func(s *ledger.Settlement) ([]peer.ID, error) {
		switch met := s.Payees(); {
		case len(met) == 0:
			return nil, errors.New("this peer has met no payee yet; run `chat` once, or `serve` until a holder connects")
		case len(*named) > 0:
			return decodeLedgerPeers("--payee", *named)
		case *all || len(met) == 1:
			return met, nil
		default:
			return nil, fmt.Errorf("this peer has %d payees; pass --all, or --payee with one that `peernode ledger` lists", len(met))
		}
	}
}

func decodeLedgerPeers(flag string, texts []string) ([]peer.ID, error) {
	ids := make([]peer.ID, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = peer.Decode(strings.TrimSpace(text)); err != nil {
			return nil, fmt.Errorf("%s takes a peer ID, as `peernode ledger` lists them: %w", flag, err)
		}
	}
	return ids, nil
}

// forEachChannel prints each outcome as it comes, so that it is clear which are done. One that fails does not stop the rest.
func forEachChannel(cmd *cobra.Command, peers []peer.ID, act func(peer.ID) (string, error)) error {
	failed := 0
	for _, id := range peers {
		outcome, err := act(id)
		switch {
		case err == nil:
			if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", id, outcome); err != nil {
				return err
			}
		case len(peers) == 1 || cmd.Context().Err() != nil:
			return fmt.Errorf("%s: %w", id, err)
		default:
			failed++
			console.Printf(cmd.ErrOrStderr(), "%s: %v\n", id, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d failed, as said above; name only those when you try again", failed, len(peers))
	}
	return nil
}

// readWalletKey does not quote a path that does not exist, in case it is the key itself.
func readWalletKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := store.ReadKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("--key: there is no such file; it takes the path of a file that holds the key, never the key itself")
	}
	return key, err
}
