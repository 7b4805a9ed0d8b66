// Package transform holds the secret that joins two stages of a model, and keeps it moving.
//
// Each stage's weights are turned into a random basis. The bridge from one basis to the next is
// split between two peers as two [Port] matrices A and B, whose product is the bridge. A rotation
// replaces them with A T and T' B for a fresh random orthogonal T, so ports from different epochs
// do not fit together.
//
// A publisher calls [BasisSeed] for each stage and [NewLink] for each boundary, and gives each
// [End] to one holder. A holder calls [Resume] and then drives the [Link]:
//
//   - The Out end calls [Link.Start] to begin a rotation.
//   - Both ends pass what arrives to [Link.Receive], and send back any reply.
//   - When [Link.NeedsWork], they run [Link.Work] wherever they like and pass it to [Link.Finish].
//   - After a restart or a reconnection, either end sends [Link.Ask].
//
// The package has no network, disk, clock or goroutine. The ends always keep an epoch in common,
// whichever of them crashes and whichever message is lost, repeated or late.
package transform
