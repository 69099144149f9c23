"""Running the claims on measurements that were made elsewhere: an archived run, or the authors' release."""
