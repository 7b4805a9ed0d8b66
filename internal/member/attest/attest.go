// Package attest proves that a peer's key lives in a confidential VM that the publisher allows: AMD SEV-SNP or Intel TDX.
// The VM brings every certificate that its report needs, so a verifier fetches nothing.
package attest

import (
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/go-sev-guest/verify/trust"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// The technologies.
const (
	SNP = "sev-snp"
	TDX = "tdx"
)

// Evidence is a report, and what leads from it to a vendor's root.
type Evidence struct {
	Technology string `json:"technology"`
	Report     []byte `json:"report"`
	// Certificate is SEV-SNP's VCEK or VLEK.
	Certificate []byte `json:"certificate,omitempty"`
	// Collateral is what Intel has signed about TDX platforms, by the URL at which it is published.
	Collateral map[string]Document `json:"collateral,omitempty"`
}

// A Document is an answer from a vendor's service.
type Document struct {
	Header map[string][]string `json:"header,omitempty"`
	Body   []byte              `json:"body"`
}

// A Machine has its processor sign a report that carries data.
type Machine func(data [64]byte) (Evidence, error)

// Roots are the certificates that a verifier trusts.
type Roots struct {
	AMD   map[string][]*trust.AMDRootCerts // by product line
	Intel *x509.CertPool
}

// go-tdx-guest has the same certificate, but prints a warning on standard output whenever it uses its own.
//
//go:embed intel_root.pem
var intelRoot []byte

var vendorRoots = sync.OnceValue(func() *Roots {
	roots := &Roots{AMD: map[string][]*trust.AMDRootCerts{}, Intel: x509.NewCertPool()}
	roots.Intel.AppendCertsFromPEM(intelRoot)
	for product, chains := range map[string][][]byte{
		"Milan": {trust.AskArkMilanVcekBytes, trust.AskArkMilanVlekBytes},
		"Genoa": {trust.AskArkGenoaVcekBytes, trust.AskArkGenoaVlekBytes},
	} {
		for _, chain := range chains {
			if root := trust.AMDRootCertsProduct(product); root.FromKDSCertBytes(chain) == nil {
				roots.AMD[product] = append(roots.AMD[product], root)
			}
		}
	}
	return roots
})

var (
	errMalformed   = errors.New("the report is malformed")
	errUnsigned    = errors.New("the processor's vendor does not vouch for the report")
	errMeasurement = errors.New("the publisher does not allow this VM's image")
	errBinding     = errors.New("the report was made for another key or another challenge")
	errDebug       = errors.New("the VM was launched with debugging on, so its host can read it")
	errPlatform    = errors.New("the VM's firmware or settings are below the publisher's policy")
)

// because shortens a library's error, which may quote a stranger's bytes.
func because(kind, cause error) error {
	return fmt.Errorf("%w: %.400s", kind, printable.Line(cause.Error()))
}

// verify checks that the evidence is genuine, carries data, and meets the policy. Nil roots mean AMD's and Intel's.
func (e Evidence) verify(policy *manifest.Policy, roots *Roots, data [64]byte, now time.Time) (err error) {
	defer func() {
		if recover() != nil { // The libraries index a report by the lengths that it claims.
			err = errMalformed
		}
	}()
	if roots == nil {
		roots = vendorRoots()
	}
	if now.Before(policy.Published) {
		now = policy.Published
	}
	switch e.Technology {
	case SNP:
		return e.verifySNP(policy.SNP, roots, data, now)
	case TDX:
		return e.verifyTDX(policy.TDX, roots, data, now)
	}
	return fmt.Errorf("%w: %.20q is no technology that this peernode knows", errMalformed, e.Technology)
}
