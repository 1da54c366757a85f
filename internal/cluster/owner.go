package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
)

// OwnerID identifies whom a load balancer is for. For a Service, it is the UID.
type OwnerID string

// minDerivedName is the shortest piece of a UID that identifies a Service.
const minDerivedName = 8

// Digits returns the id without its dashes, from which LBUs get their names.
func (id OwnerID) Digits() string { return strings.ReplaceAll(string(id), "-", "") }

// Derives reports whether the LBU's name was made from this id, by any release and with any annotations. Such a name
// is the first digits of the id, and may end in a dash and the letter of a zone.
func (id OwnerID) Derives(name LBUName) bool {
	digits, letter, _ := strings.Cut(string(name), "-")
	return len(digits) >= minDerivedName && len(letter) <= 1 && strings.HasPrefix(id.Digits(), digits)
}

// Digest returns a short hash of a value's JSON form. Digests are stored and compared across releases, so neither
// this function nor the JSON form of the value may ever change.
func Digest[T any](value T) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // Plain data always encodes.
	return hex.EncodeToString(hash.Sum(nil)[:6])
}
