//! A persistent Kademlia record store and DHT routing for libp2p, on kvbag.
