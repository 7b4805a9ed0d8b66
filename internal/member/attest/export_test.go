package attest

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

// What the tests need, which are in a package of their own because attesttest imports this one.
var (
	ErrMalformed, ErrUnsigned, ErrMeasurement = errMalformed, errUnsigned, errMeasurement
	ErrBinding, ErrDebug, ErrPlatform         = errBinding, errDebug, errPlatform

	NewNonce, ReportData, VendorRoots     = newNonce, reportData, vendorRoots
	SNPEvidence, TDXEvidence, Remembering = snpEvidence, tdxEvidence, remembering
	Download                              = download
)

func (e Evidence) Verify(policy *manifest.Policy, data [64]byte, now time.Time) error {
	return e.verify(policy, nil, data, now)
}

func (v Verifier) Judge(e Evidence, covered []byte, prover peer.ID, nonce []byte) error {
	return v.judge(answer{e, covered}, prover, nonce)
}
