// Package commands tests status, doctor, plan and cleanup in virtual time, on what the real controller has built.
package commands
