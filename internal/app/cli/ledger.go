package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/approvals"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

// ledgerView is what `peernode ledger --json` prints.
type ledgerView struct {
	Model    string          `json:"model"`
	Peer     peer.ID         `json:"peer"`
	Role     ledger.Role     `json:"role"`
	Address  string          `json:"address"` // of the ledger key
	Payout   string          `json:"payout"`
	Chain    *manifest.Chain `json:"chain,omitempty"`
	Operator string          `json:"operator,omitempty"`
	ledger.Report
	Training []record.Share      `json:"training,omitempty"`
	Founders []approvals.Founder `json:"founders,omitempty"`

	name string
}

func newLedgerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "Show who contributed what, and your own balance",
		Long:  "Show who contributed what, and your own balance. This and every subcommand work while `serve` runs.",
		Args:  cobra.NoArgs,
	}
	dir := ledgerDirFlag(cmd)
	show := jsonFlag(cmd, writeLedgerTables)
	cmd.RunE = func(*cobra.Command, []string) error {
		for i, own := range folder.Dir(*dir).Models() {
			view, err := readLedger(string(own))
			if err != nil {
				return err
			}
			if i > 0 {
				console.Printf(cmd.OutOrStdout(), "\n")
			}
			if err := show(view); err != nil {
				return err
			}
		}
		return nil
	}
	cmd.AddCommand(newLedgerExportCommand(), newLedgerVerifyCommand(),
		newLedgerDeployCommand(), newLedgerDepositCommand(), newLedgerRedeemCommand(), newLedgerWithdrawCommand())
	return cmd
}

func readLedger(dir string) (ledgerView, error) {
	self, err := folder.Dir(dir).Membership()
	if err != nil {
		return ledgerView{}, err
	}
	key, err := store.Key(dir)
	if err != nil {
		return ledgerView{}, err
	}
	snapshot, err := ledger.ReadSnapshot(dir)
	if err != nil {
		return ledgerView{}, err
	}
	address := crypto.PubkeyToAddress(key.PublicKey)
	view := ledgerView{
		name: self.Manifest.Name, Model: self.Manifest.CID.String(), Peer: self.ID, Role: ledger.RoleOf(self.Member), Chain: self.Manifest.Chain,
		Address: address.Hex(), Payout: cmp.Or(snapshot.Self.Payout, address).Hex(), Report: snapshot.Report(),
	}
	view.annotate(folder.Dir(dir), self, revisions.InForce(folder.Dir(dir), self.Manifest).Prices.Token)
	return view, nil
}

func newLedgerExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the public record of contributions, for `ledger verify`",
		Long:  "Write the public record of contributions to FILE, or to standard output. It holds nothing about clients.",
		Args:  cobra.MaximumNArgs(1),
	}
	dir := ledgerDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		self, err := folder.Dir(*dir).Membership()
		if err != nil {
			return err
		}
		snapshot, err := ledger.ReadSnapshot(*dir)
		if err != nil {
			return err
		}
		if len(args) == 0 || args[0] == "-" {
			return ledger.WriteExport(cmd.OutOrStdout(), self.Manifest, snapshot.Records)
		}
		var file bytes.Buffer
		if err := ledger.WriteExport(&file, self.Manifest, snapshot.Records); err != nil {
			return err
		}
		return os.WriteFile(args[0], file.Bytes(), 0o644)
	}
	return cmd
}

func newLedgerVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check every signature in an export, offline",
		Args:  cobra.ExactArgs(1),
	}
	model := cmd.Flags().String("model", "", "fail unless the export is of the model with this `CID`")
	show := jsonFlag(cmd, writeVerifiedLedger)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verified, err := verifyLedgerFile(cmd.InOrStdin(), args[0])
		if err != nil {
			return err
		}
		if want := strings.TrimSpace(*model); want != "" && !strings.EqualFold(want, verified.Model) {
			return fmt.Errorf("%s is an export of another model, %s", args[0], verified.Model)
		}
		return show(verified)
	}
	return cmd
}

func verifyLedgerFile(input io.Reader, path string) (ledger.Export, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return ledger.Export{}, err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	verified, err := ledger.Verify(input)
	if err != nil {
		return verified, fmt.Errorf("%s does not verify: %w", path, err)
	}
	return verified, nil
}

// ledgerDirFlag defaults to the folder of `serve`, or to that of `chat` on a machine that is only a client.
func ledgerDirFlag(cmd *cobra.Command) *string {
	dir, fallback := new(string), peerDir()
	if !folder.Dir(fallback).Has(folder.Grant) && folder.Dir(clientDir()).Has(folder.Grant) {
		fallback = clientDir()
	}
	dirFlag(cmd, dir, fallback)
	return dir
}

// annotate adds what a ledger does not know itself: names, and what is left to spend.
func (v *ledgerView) annotate(dir folder.Dir, self folder.Membership, tokenPrice uint64) {
	v.Balance.AddSpending(dir, self, tokenPrice)
	names := census.ReadNames(dir, self.Manifest)
	names[self.ID.String()], v.Operator = self.Operator, self.Operator
	for i, c := range v.Contributions {
		v.Contributions[i].Operator = names[c.Peer.String()]
	}
	v.Training, v.Founders = record.Shares(v.Contributions), approvals.Founders(dir, self.Manifest)
	for _, lines := range [][]ledger.Line{v.Balance.Payers, v.Balance.Payees} {
		for i, line := range lines {
			lines[i].Operator = names[cmp.Or(line.Earner, line.Peer).String()]
		}
	}
}
